//! Reads a value in the described form.
//!
//! Its methods are compiled for each stored type, so they leave what they can to plain functions.

use std::any::type_name;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer as _, Visitor};

use super::observed::{self, Asked, Names, Request};
use super::{DEPTH_MAX, Fault, MARK, Result, Tag, take, take_value};

/// Takes a value that [is marked](super::is_marked) off the front of `bytes`.
#[inline(never)]
pub(crate) fn read<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let value = bytes.strip_prefix(&MARK).ok_or_else(Fault::malformed)?;
    let mut reader = Reader { bytes: value, is_readable: false, depth: 0 };
    let value = reader.part(PhantomData)?;
    *bytes = reader.bytes;
    Ok(value)
}

struct Reader<'de> {
    bytes: &'de [u8],
    is_readable: bool,
    depth: usize,
}

/// What to go back to after a part.
struct Outer {
    is_readable: bool,
    unread: usize,
}

enum Integer {
    Natural(u128),
    Signed(i128),
}

impl<'de> Reader<'de> {
    fn part<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let outer = self.enter()?;
        let value = seed.deserialize(&mut *self)?;
        self.leave(outer).map(|()| value)
    }

    fn enter(&mut self) -> Result<Outer> {
        if self.depth == DEPTH_MAX {
            return Err(Fault::too_deep());
        }
        self.depth += 1;
        let is_readable = self.is_readable;
        while let Some(tag @ (Tag::Binary | Tag::Readable)) = Tag::peek(self.bytes) {
            (self.is_readable, self.bytes) = (tag == Tag::Readable, &self.bytes[1..]);
        }
        Ok(Outer { is_readable, unread: self.bytes.len() })
    }

    /// A type that reads nothing has its value passed over, or a sequence of it would never end.
    fn leave(&mut self, outer: Outer) -> Result {
        (self.is_readable, self.depth) = (outer.is_readable, self.depth - 1);
        if self.bytes.len() == outer.unread { self.skip() } else { Ok(()) }
    }

    fn skip(&mut self) -> Result {
        self.ask(Request::Any, "", "")?;
        take_value(&mut self.bytes).map(drop)
    }

    fn identifier<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let identifier = self.part(seed)?;
        if self.bytes.is_empty() {
            observed::note_identifier(&identifier);
        }
        Ok(identifier)
    }

    /// Reads the name of a field or a variant. With `rename_all(serialize = …)` a type writes its
    /// names in a case that it does not read, so those are given to it in its own.
    fn member<S: DeserializeSeed<'de>>(&mut self, names: Names, seed: S) -> Result<S::Value> {
        let mut rest = self.bytes;
        if Tag::Str.eat(&mut rest)
            && let Ok(stored) = take::<&str>(&mut rest)
            && !names.contains(&stored)
            && let Some(own) = names.iter().find(|own| letters(own).eq(letters(stored)))
        {
            self.bytes = rest;
            return seed.deserialize(de::value::BorrowedStrDeserializer::new(own));
        }
        self.identifier(seed)
    }

    /// Gives the next tag and leaves it there.
    fn ask(&self, request: Request, name: &'static str, visitor: &'static str) -> Result<Tag> {
        if self.bytes.is_empty() {
            observed::note_request(Asked { request, name, visitor });
        }
        Tag::peek(self.bytes).ok_or_else(Fault::malformed)
    }

    /// Takes the tag that opens a value, which must be `wanted`.
    fn open(&mut self, wanted: Tag, request: Request, name: Name, visitor: Name) -> Result {
        let found = self.ask(request, name, visitor)?;
        if wanted.eat(&mut self.bytes) { Ok(()) } else { Err(unexpected(found, wanted)) }
    }

    fn close(&mut self) -> Result {
        self.open(Tag::End, Request::End, "", "")
    }

    fn leaf<T: Deserialize<'de>>(&mut self, tag: Tag) -> Result<T> {
        self.open(tag, Request::Leaf(tag), "", "")?;
        take(&mut self.bytes)
    }

    /// Reads an integer of any type that `T` can hold.
    fn integer<T: TryFrom<u128> + TryFrom<i128>>(&mut self, wanted: Tag) -> Result<T> {
        match self.any_integer(wanted)? {
            Integer::Natural(number) => T::try_from(number).ok(),
            Integer::Signed(number) => T::try_from(number).ok(),
        }
        .ok_or_else(|| out_of_range(wanted))
    }

    fn any_integer(&mut self, wanted: Tag) -> Result<Integer> {
        let found = self.ask(Request::Leaf(wanted), "", "")?;
        self.bytes = &self.bytes[1..];
        let bytes = &mut self.bytes;
        Ok(match found.integer().ok_or_else(|| unexpected(found, wanted))? {
            (8, false) => Integer::Natural(take::<u8>(bytes)?.into()),
            (8, true) => Integer::Signed(take::<i8>(bytes)?.into()),
            (_, false) => Integer::Natural(take(bytes)?),
            (_, true) => Integer::Signed(take(bytes)?),
        })
    }

    fn elements<V: Visitor<'de>>(
        &mut self,
        request: Request,
        name: Name,
        v: V,
    ) -> Result<V::Value> {
        self.open(Tag::Seq, request, name, type_name::<V>())?;
        let value = v.visit_seq(&mut *self)?;
        self.close().map(|()| value)
    }

    fn entries<V: Visitor<'de>>(&mut self, request: Request, name: Name, v: V) -> Result<V::Value> {
        self.open(Tag::Map, request, name, type_name::<V>())?;
        let value = v.visit_map(&mut *self)?;
        self.close().map(|()| value)
    }

    /// An `Option` may also have been written as a bare value or a unit, as JSON allows.
    fn is_some(&mut self, visitor: Name) -> Result<bool> {
        let tag = self.ask(Request::Option, "", visitor)?;
        if let Tag::None | Tag::Unit | Tag::Some = tag {
            self.bytes = &self.bytes[1..];
        }
        Ok(!matches!(tag, Tag::None | Tag::Unit))
    }

    /// Takes a variant's tag, and says whether it has a payload. A string names one that has none.
    fn open_variant(&mut self, names: Names, name: Name, visitor: Name) -> Result<bool> {
        match self.ask(Request::Enum(names), name, visitor)? {
            Tag::Str => Ok(false),
            Tag::UnitVariant | Tag::Variant => Ok(Tag::take(&mut self.bytes)? == Tag::Variant),
            found => Err(unexpected(found, Tag::Variant)),
        }
    }

    fn byte_list(&mut self) -> Result<Vec<u8>> {
        self.part(PhantomData)
    }

    fn is_at_end(&self) -> bool {
        Tag::peek(self.bytes) == Some(Tag::End)
    }
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|it| !matches!(it, '_' | '-')).map(|it| it.to_ascii_lowercase())
}

#[cold]
fn unexpected(found: Tag, wanted: Tag) -> Fault {
    Fault::new(format!("it holds `{found:?}` where the type reads `{wanted:?}`"))
}

#[cold]
fn out_of_range(wanted: Tag) -> Fault {
    Fault::new(format!("it holds a number that does not fit `{wanted:?}`"))
}

type Name = &'static str;

macro_rules! leaves {
    ($($method:ident $visit:ident $read:ident $tag:ident;)*) => {$(
        fn $method<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
            v.$visit(self.$read(Tag::$tag)?)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Fault;

    leaves! {
        deserialize_bool visit_bool leaf Bool; deserialize_char visit_char leaf Char;
        deserialize_f32 visit_f32 leaf F32; deserialize_f64 visit_f64 leaf F64;
        deserialize_str visit_borrowed_str leaf Str; deserialize_string visit_borrowed_str leaf Str;
        deserialize_u8 visit_u8 integer U8; deserialize_i8 visit_i8 integer I8;
        deserialize_u16 visit_u16 integer U16; deserialize_i16 visit_i16 integer I16;
        deserialize_u32 visit_u32 integer U32; deserialize_i32 visit_i32 integer I32;
        deserialize_u64 visit_u64 integer U64; deserialize_i64 visit_i64 integer I64;
        deserialize_u128 visit_u128 integer U128; deserialize_i128 visit_i128 integer I128;
    }

    /// Variants are shown as JSON shows them, which is what serde's own buffer expects.
    fn deserialize_any<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        let tag = self.ask(Request::Any, "", "")?;
        let bytes = &mut self.bytes;
        if !matches!(tag, Tag::Seq | Tag::Map) {
            *bytes = &bytes[1..];
        }
        match tag {
            Tag::Unit => v.visit_unit(),
            Tag::Bool => v.visit_bool(take(bytes)?),
            Tag::U8 => v.visit_u8(take(bytes)?),
            Tag::U16 | Tag::U32 | Tag::U64 => v.visit_u64(take(bytes)?),
            Tag::U128 => v.visit_u128(take(bytes)?),
            Tag::I8 => v.visit_i8(take(bytes)?),
            Tag::I16 | Tag::I32 | Tag::I64 => v.visit_i64(take(bytes)?),
            Tag::I128 => v.visit_i128(take(bytes)?),
            Tag::F32 => v.visit_f32(take(bytes)?),
            Tag::F64 => v.visit_f64(take(bytes)?),
            Tag::Char => v.visit_char(take(bytes)?),
            Tag::Str => v.visit_borrowed_str(take(bytes)?),
            Tag::Bytes => v.visit_borrowed_bytes(take(bytes)?),
            Tag::None => v.visit_none(),
            Tag::Some => self.part(Inner(v)),
            Tag::Seq => self.elements(Request::Seq, "", v),
            Tag::Map => self.entries(Request::Map, "", v),
            Tag::UnitVariant => v.visit_borrowed_str(self.leaf(Tag::Str)?),
            Tag::Variant => v.visit_map(OneEntry { reader: self, is_taken: false }),
            Tag::End | Tag::Binary | Tag::Readable => Err(Fault::malformed()),
        }
    }

    /// The keys that `flatten` collects may be of any type.
    fn deserialize_identifier<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        match self.ask(Request::Any, "", "")? {
            tag if tag.integer().is_some() => v.visit_u64(self.integer(Tag::U64)?),
            Tag::UnitVariant => {
                self.bytes = &self.bytes[1..];
                self.deserialize_str(v)
            }
            _ => self.deserialize_str(v),
        }
    }

    /// Serde writes a `&[u8]` as a sequence, though it reads one as bytes.
    fn deserialize_bytes<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        match self.ask(Request::Leaf(Tag::Bytes), "", "")? {
            Tag::Seq => v.visit_byte_buf(self.byte_list()?),
            Tag::Str => self.deserialize_str(v),
            _ => v.visit_borrowed_bytes(self.leaf(Tag::Bytes)?),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        self.deserialize_bytes(v)
    }

    fn deserialize_option<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        if self.is_some(type_name::<V>())? { self.part(Inner(v)) } else { v.visit_none() }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        self.leaf::<()>(Tag::Unit)?;
        v.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: Name, v: V) -> Result<V::Value> {
        self.deserialize_unit(v)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: Name, v: V) -> Result<V::Value> {
        let outer = self.enter()?;
        let value = v.visit_newtype_struct(&mut *self)?;
        self.leave(outer).map(|()| value)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        self.elements(Request::Seq, "", v)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, v: V) -> Result<V::Value> {
        self.elements(Request::Tuple(length), "", v)
    }

    fn deserialize_tuple_struct<V>(self, name: Name, length: usize, v: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        self.elements(Request::Tuple(length), name, v)
    }

    fn deserialize_map<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        self.entries(Request::Map, "", v)
    }

    /// A struct that takes no names was traced as a tuple, and so it comes as one when converted.
    fn deserialize_struct<V>(self, name: Name, fields: Names, v: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        match Tag::peek(self.bytes) {
            Some(Tag::Seq) => self.elements(Request::Struct(fields), name, v),
            _ => {
                self.open(Tag::Map, Request::Struct(fields), name, type_name::<V>())?;
                let value = v.visit_map(Fields { reader: self, names: fields })?;
                self.close().map(|()| value)
            }
        }
    }

    fn deserialize_enum<V>(self, name: Name, variants: Names, v: V) -> Result<V::Value>
    where
        V: Visitor<'de>,
    {
        let has_payload = self.open_variant(variants, name, type_name::<V>())?;
        v.visit_enum(Variant { reader: self, has_payload, names: variants })
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, v: V) -> Result<V::Value> {
        self.skip()?;
        v.visit_unit()
    }

    fn is_human_readable(&self) -> bool {
        self.is_readable
    }
}

/// The value inside a `Some`.
struct Inner<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Inner<V> {
    type Value = V::Value;

    fn deserialize<D: de::Deserializer<'de>>(self, from: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(from)
    }
}

impl<'de> de::SeqAccess<'de> for Reader<'de> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.is_at_end() { Ok(None) } else { self.part(seed).map(Some) }
    }
}

impl<'de> de::MapAccess<'de> for Reader<'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.is_at_end() { Ok(None) } else { self.identifier(seed).map(Some) }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.part(seed)
    }
}

struct Fields<'a, 'de> {
    reader: &'a mut Reader<'de>,
    names: Names,
}

impl<'de> de::MapAccess<'de> for Fields<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if self.reader.is_at_end() {
            Ok(None)
        } else {
            self.reader.member(self.names, seed).map(Some)
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.reader.part(seed)
    }
}

/// A variant, as a map from its name to its payload.
struct OneEntry<'a, 'de> {
    reader: &'a mut Reader<'de>,
    is_taken: bool,
}

impl<'de> de::MapAccess<'de> for OneEntry<'_, 'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let is_taken = std::mem::replace(&mut self.is_taken, true);
        if is_taken { Ok(None) } else { self.reader.part(seed).map(Some) }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.reader.part(seed)
    }
}

struct Variant<'a, 'de> {
    reader: &'a mut Reader<'de>,
    has_payload: bool,
    names: Names,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn payload(self) -> Result<&'a mut Reader<'de>> {
        if self.has_payload {
            Ok(self.reader)
        } else {
            Err(unexpected(Tag::UnitVariant, Tag::Variant))
        }
    }
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((self.reader.member(self.names, seed)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result {
        if self.has_payload {
            self.reader.open(Tag::Unit, Request::NoPayload, "", "")
        } else {
            Ok(())
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.payload()?.part(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, v: V) -> Result<V::Value> {
        self.payload()?.deserialize_tuple(length, v)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, v: V) -> Result<V::Value> {
        self.payload()?.deserialize_struct("", fields, v)
    }
}
