//! The frozen key hash. Stored state and in-flight data are filed by it, so it must never change.
//!
//! A key is hashed as serde walks it, with no buffer. Numbers are packed, little-endian, into
//! eight-byte words. Each word and each string goes through XXH3, seeded with the hash so far.

use serde::de::DeserializeOwned;
use serde::ser::{self, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, ErrorKind, Result};
use crate::ids::KeyHash;

/// What a stream can be keyed by: `u64`, `str`, a tuple, or any serde type with equality.
///
/// Equal keys must serialize alike, which rules out a `HashSet` inside one.
pub trait Key: Serialize + Eq + ToOwned<Owned: Serialize + DeserializeOwned> + 'static {}

impl<K> Key for K where
    K: Serialize + Eq + ToOwned<Owned: Serialize + DeserializeOwned> + ?Sized + 'static
{
}

#[inline]
pub fn hash_key<K: Key + ?Sized>(key: &K) -> Result<KeyHash> {
    let mut hasher = Hasher { hash: 0, word: 0, word_bits: 0 };
    if key.serialize(&mut hasher).is_err() {
        let name = std::any::type_name::<K>();
        return Err(Error::new(
            ErrorKind::Codec,
            format!("cannot serialize a key of type `{name}`"),
        ));
    }
    hasher.fold_word();
    Ok(KeyHash((hasher.hash >> 32) as u32))
}

struct Hasher {
    hash: u64,
    word: u64,
    word_bits: u32,
}

type Walked<T = ()> = Result<T, std::fmt::Error>;

impl Hasher {
    #[inline(always)]
    fn number(&mut self, value: u64, bits: u32) -> Walked {
        if self.word_bits + bits > u64::BITS {
            self.fold_word();
        }
        self.word |= (value & u64::MAX >> (u64::BITS - bits)) << self.word_bits;
        self.word_bits += bits;
        Ok(())
    }

    #[inline(always)]
    fn fold_word(&mut self) {
        if self.word_bits > 0 {
            self.hash = xxh3_64_with_seed(&self.word.to_le_bytes(), self.hash);
            (self.word, self.word_bits) = (0, 0);
        }
    }
}

macro_rules! numbers {
    ($($method:ident: $type:ty, $bits:literal;)*) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> Walked {
            self.number(value as u64, $bits)
        }
    )*};
}

/// Methods that open a compound value, whose shape adds nothing to the hash.
macro_rules! openers {
    ($($method:ident($($argument:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Walked<Self> {
            Ok(self)
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for &mut Hasher {
    type Ok = ();
    type Error = std::fmt::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers! {
        serialize_bool: bool, 8; serialize_char: char, 32;
        serialize_u8: u8, 8; serialize_u16: u16, 16; serialize_u32: u32, 32; serialize_u64: u64, 64;
        serialize_i8: i8, 8; serialize_i16: i16, 16; serialize_i32: i32, 32; serialize_i64: i64, 64;
    }

    openers! {
        serialize_seq(Option<usize>); serialize_map(Option<usize>); serialize_tuple(usize);
        serialize_tuple_struct(Name, usize); serialize_struct(Name, usize);
    }

    fn serialize_u128(self, value: u128) -> Walked {
        self.serialize_bytes(&value.to_le_bytes())
    }

    fn serialize_i128(self, value: i128) -> Walked {
        self.serialize_bytes(&value.to_le_bytes())
    }

    fn serialize_f32(self, value: f32) -> Walked {
        self.serialize_f64(value.into())
    }

    /// The two zeros hash alike, and so do all NaNs, because wrappers that give floats equality
    /// treat them as one key.
    fn serialize_f64(self, value: f64) -> Walked {
        self.serialize_u64(if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() })
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Walked {
        self.serialize_bytes(text.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, bytes: &[u8]) -> Walked {
        self.fold_word();
        self.hash = xxh3_64_with_seed(bytes, self.hash);
        Ok(())
    }

    fn serialize_none(self) -> Walked {
        self.serialize_u8(0)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        self.serialize_u8(1)?;
        value.serialize(self)
    }

    fn serialize_unit(self) -> Walked {
        Ok(())
    }

    fn serialize_unit_struct(self, _: Name) -> Walked {
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Walked {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: Name, variant: u32, _: Name) -> Walked {
        self.serialize_u32(variant)
    }

    fn serialize_newtype_variant<T>(self, _: Name, variant: u32, _: Name, value: &T) -> Walked
    where
        T: Serialize + ?Sized,
    {
        self.serialize_u32(variant)?;
        value.serialize(self)
    }

    fn serialize_tuple_variant(self, _: Name, variant: u32, _: Name, _: usize) -> Walked<Self> {
        self.serialize_u32(variant).map(|()| self)
    }

    fn serialize_struct_variant(self, _: Name, variant: u32, _: Name, _: usize) -> Walked<Self> {
        self.serialize_u32(variant).map(|()| self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($name:ty)?)),* })*) => {$(
        impl ser::$trait for &mut Hasher {
            type Ok = ();
            type Error = std::fmt::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Walked {
                part.serialize(&mut **self)
            })*

            fn end(self) -> Walked {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn the_hash_is_frozen() {
        let top = |hash: u64| KeyHash((hash >> 32) as u32);
        assert_eq!(hash_key("JFK").unwrap(), top(xxh3_64(b"JFK")));
        assert_eq!(hash_key(&42u64).unwrap(), top(xxh3_64(&[42, 0, 0, 0, 0, 0, 0, 0])));
        let word = xxh3_64(&[0xff, 0xff, 1, 7, 0, 0, 0, 0]);
        let mixed = (-1i16, Some(7u8), "a".to_owned());
        assert_eq!(hash_key(&mixed).unwrap(), top(xxh3_64_with_seed(b"a", word)));
        // XXH3's published value for no input, in case the crate ever drifts.
        assert_eq!(hash_key("").unwrap(), KeyHash(0x2d06_8005));
    }
}
