//! Estimates the heap that a value holds, from what serde shows of it.
//!
//! Strings, sequences and maps are taken to be on the heap. So is any part that shows more bytes than
//! its own size, which is how a `Box` is noticed.

use serde::ser::{self, Serialize};

/// What a typical allocator adds to each allocation, with its rounding.
const ALLOCATION_BYTES: usize = 24;

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub bytes: usize,
    /// How many parts were visited.
    pub work: usize,
}

impl std::ops::Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, work: self.work + other.work }
    }
}

pub(super) fn of<T: Serialize + ?Sized>(value: &T) -> Estimate {
    let mut meter = Meter::default();
    // A value that cannot be serialized fails the job when it is saved.
    let _ = meter.part(value);
    meter.estimate
}

/// Of a collection of `length` elements, from a few of them.
pub(super) fn of_elements(elements: impl Iterator<Item = Estimate>, length: usize) -> Estimate {
    const SAMPLE: usize = 64;
    let sum = elements.take(SAMPLE).fold(Estimate::default(), |sum, element| sum + element);
    Estimate { bytes: sum.bytes.saturating_mul(length) / length.clamp(1, SAMPLE), work: sum.work }
}

/// Maps keep nearly half of their room empty, and a B-tree's first node has room for eleven.
pub(super) fn map_capacity(entries: usize) -> usize {
    (entries * 7 / 4).max(11)
}

#[derive(Default)]
struct Meter {
    estimate: Estimate,
    /// What the value that is being walked has shown so far of its own size.
    inline_bytes: usize,
}

type Walked<T = ()> = Result<T, std::fmt::Error>;

impl Meter {
    fn part<T: Serialize + ?Sized>(&mut self, part: &T) -> Walked {
        let siblings = std::mem::take(&mut self.inline_bytes);
        part.serialize(&mut *self)?;
        // A `Box<str>` shows as a `String`, which is one word larger.
        if self.inline_bytes > size_of_val(part) + size_of::<usize>() {
            self.allocation(self.inline_bytes)?;
        }
        self.inline_bytes = siblings + size_of_val(part);
        Ok(())
    }

    fn inline(&mut self, bytes: usize) -> Walked {
        self.inline_bytes += bytes;
        self.estimate.work += 1;
        Ok(())
    }

    fn allocation(&mut self, bytes: usize) -> Walked {
        self.estimate.bytes += if bytes == 0 { 0 } else { bytes + ALLOCATION_BYTES };
        Ok(())
    }
}

/// A sequence or a map that is being walked.
struct Collection<'a> {
    meter: &'a mut Meter,
    siblings: usize,
    elements: usize,
}

impl<'a> Collection<'a> {
    fn open(meter: &'a mut Meter) -> Walked<Self> {
        Ok(Self { siblings: std::mem::take(&mut meter.inline_bytes), meter, elements: 0 })
    }

    fn element<T: Serialize + ?Sized>(&mut self, element: &T) -> Walked {
        self.elements += 1;
        // Not as a part: serde shows an element by reference, so its size would be a pointer's.
        element.serialize(&mut *self.meter)
    }

    fn close(self, capacity: usize) -> Walked {
        let bytes = std::mem::replace(&mut self.meter.inline_bytes, self.siblings);
        self.meter.allocation(bytes.saturating_mul(capacity) / self.elements.max(1))?;
        self.meter.inline(size_of::<Vec<u8>>())
    }
}

type Name = &'static str;

macro_rules! leaves {
    ($($method:ident($type:ty);)*) => {$(
        fn $method(self, _: $type) -> Walked {
            self.inline(size_of::<$type>())
        }
    )*};
}

macro_rules! openers {
    ($($method:ident($($argument:ty),*);)*) => {$(
        fn $method(self, $(_: $argument),*) -> Walked<Self> {
            Ok(self)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut Meter {
    type Ok = ();
    type Error = std::fmt::Error;
    type SerializeSeq = Collection<'a>;
    type SerializeMap = Collection<'a>;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    leaves! {
        serialize_bool(bool); serialize_char(char); serialize_f32(f32); serialize_f64(f64);
        serialize_u8(u8); serialize_u16(u16); serialize_u32(u32); serialize_u64(u64);
        serialize_i8(i8); serialize_i16(i16); serialize_i32(i32); serialize_i64(i64);
        serialize_u128(u128); serialize_i128(i128);
    }

    openers! {
        serialize_tuple(usize); serialize_tuple_struct(Name, usize); serialize_struct(Name, usize);
        serialize_tuple_variant(Name, u32, Name, usize);
        serialize_struct_variant(Name, u32, Name, usize);
    }

    fn serialize_str(self, text: &str) -> Walked {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Walked {
        self.allocation(bytes.len())?;
        self.inline(size_of::<Vec<u8>>())
    }

    fn serialize_unit(self) -> Walked {
        self.inline(0)
    }

    fn serialize_unit_struct(self, _: Name) -> Walked {
        self.inline(0)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, _: Name) -> Walked {
        self.inline(1)
    }

    fn serialize_none(self) -> Walked {
        self.inline(size_of::<usize>())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Walked {
        self.part(value)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Walked {
        self.part(value)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Walked
    where
        T: Serialize + ?Sized,
    {
        self.part(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Walked<Collection<'a>> {
        Collection::open(self)
    }

    fn serialize_map(self, _: Option<usize>) -> Walked<Collection<'a>> {
        Collection::open(self)
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl ser::SerializeSeq for Collection<'_> {
    type Ok = ();
    type Error = std::fmt::Error;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Walked {
        self.element(element)
    }

    /// A vector that has grown by doubling has spare room, and one that was read has none.
    fn end(self) -> Walked {
        let capacity = self.elements + self.elements / 4;
        self.close(capacity)
    }
}

impl ser::SerializeMap for Collection<'_> {
    type Ok = ();
    type Error = std::fmt::Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Walked {
        self.element(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Walked {
        value.serialize(&mut *self.meter)
    }

    fn end(self) -> Walked {
        let capacity = map_capacity(self.elements);
        self.close(capacity)
    }
}

macro_rules! compounds {
    ($($trait:ident: $method:ident($($name:ty)?);)*) => {$(
        impl ser::$trait for &mut Meter {
            type Ok = ();
            type Error = std::fmt::Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Walked {
                self.part(part)
            }

            fn end(self) -> Walked {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeStruct: serialize_field(Name);
    SerializeStructVariant: serialize_field(Name);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_estimate_follows_the_heap_and_not_the_encoded_size() {
        assert_eq!(of(&(7_u64, Some([1_u8; 20]), Vec::<u64>::new())).bytes, 0);
        assert_eq!(of(&"x".repeat(1000)).bytes, 1024);
        assert_eq!(of(&Box::new([0_u64; 25])).bytes, 224);
        assert_eq!(of(&vec![0_u64; 1000]).bytes, 10_024);
        assert_eq!(of(&vec![0_u8; 1000]).bytes, 1274);
        assert_eq!(of(&vec!["x".repeat(8); 4]).bytes, 5 * 24 + 24 + 4 * 32);
        assert_eq!(of(&BTreeMap::from([(0_u64, 0_u64)])).bytes, 11 * 16 + 24);
    }
}
