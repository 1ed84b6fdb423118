//! Reads text that is not UTF-8 as Windows-1252, but only where the result looks like writing.
//!
//! Any bytes at all decode as Windows-1252. Cyrillic, Greek or Chinese then turn into runs of
//! accented letters, and other Latin code pages put symbols inside words.
//!
//! `chardetng` would change released results, because a table has too little text for its
//! statistics: it reads `£12` as `Ł12`, `Tromsø` as `Tromsų`, and `5 µg` as Big5.

use std::borrow::Cow;

use encoding_rs::WINDOWS_1252;

/// What Western text has at the edge of a word, apart from letters.
const PUNCTUATION: &str = "\u{A0}‘’“”„«»–—…·•´®™©°²³ªº¡¿€";

pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let text = WINDOWS_1252.decode_without_bom_handling(bytes).0;
    let padded: Vec<char> = [' '].into_iter().chain(text.chars()).chain([' ']).collect();
    let has_utf8 = bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    let is_odd = |run: &[char]| is_odd(run[0], run[1], run[2]);
    (!has_utf8 && !padded.windows(3).any(is_odd)).then(|| text.into_owned())
}

/// Decodes without judging the result. This is for names, which are only compared and shown.
pub(crate) fn decode_any(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::from)
}

fn is_odd(before: char, character: char, after: char) -> bool {
    let is_letter = |it: char| it.is_alphabetic() && !"ªºƒˆ".contains(it);
    let is_high = |it: char| !it.is_ascii() && !"\u{A0}‘’“”„«»–—…".contains(it);
    if character.is_ascii() {
        false
    } else if [before, character, after].into_iter().all(is_high) {
        true
    } else if is_letter(character) {
        before.is_lowercase() && character.is_uppercase()
    } else {
        let in_word = is_letter(before) && is_letter(after) && !"\u{A0}’´–—·…".contains(character);
        let at_word = (is_letter(before) || is_letter(after)) && !PUNCTUATION.contains(character);
        character.is_control() || in_word || at_word
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{GBK, MACINTOSH, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251};

    use super::*;

    #[test]
    fn western_writing_is_read() {
        for text in [
            "Café",
            "São João",
            "Größe",
            "hyvää",
            "l’été",
            "£5 – 20 °C",
            "Nº 7",
            "ÉTÉ",
            "à",
            "¿Qué?",
            "£12",
            "Tromsø",
        ] {
            assert_eq!(decode(&WINDOWS_1252.encode(text).0).as_deref(), Some(text));
        }
    }

    #[test]
    fn other_encodings_are_not_mistaken_for_it() {
        for (encoding, text) in [
            (WINDOWS_1251, "Москва"),
            (WINDOWS_1250, "Łódź"),
            (WINDOWS_1250, "Wrocław"),
            (SHIFT_JIS, "東京"),
            (GBK, "北京"),
            (MACINTOSH, "Café"),
        ] {
            assert_eq!(decode(&encoding.encode(text).0), None, "{text}");
        }
        assert_eq!(decode(b"Caf\xC3\xA9 cr\xC3"), None);
    }
}
