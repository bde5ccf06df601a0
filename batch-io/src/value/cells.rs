//! Takes an item apart into the values of a flat record.

use super::{JSON_NUMBER, is};
use crate::WriteError;
use batch_core::row::Cell;
use chrono::{NaiveDate, NaiveDateTime};
use rust_decimal::Decimal;
use serde::{Serialize, Serializer, ser};
use std::fmt::{Display, Write};

pub trait Sink {
    /// If true, the sink accepts nested values too, and is not given decimals, dates or the keys of maps.
    const WANTS_ONLY_NUMBERS: bool = false;

    /// Takes the next value. A tuple's values and a variant's tag have no name.
    fn take(&mut self, name: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError>;

    /// Called before a value that could have been `None`.
    fn expect_some(&mut self) {}

    /// Called before the values of an item that is a map, whose keys may differ from the next item's keys.
    fn expect_map(&mut self) -> Result<(), WriteError> {
        Ok(())
    }
}

/// Splits items into cells, and reuses its buffers from one item to the next.
#[derive(Default)]
pub struct Cells {
    key: String,
    shown: String,
}

impl Cells {
    #[inline]
    pub fn split<T: Serialize + ?Sized>(
        &mut self,
        item: &T,
        sink: &mut impl Sink,
    ) -> Result<(), WriteError> {
        Part { sink, buffers: self, name: None, is_whole_item: true, kind: Kind::Text }.value(item)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Decimal,
    Date,
}

struct Part<'a, S> {
    sink: &'a mut S,
    buffers: &'a mut Cells,
    name: Option<&'a str>,
    is_whole_item: bool,
    kind: Kind,
}

type Done = Result<(), WriteError>;

impl<S: Sink> Part<'_, S> {
    #[inline]
    fn value<T: Serialize + ?Sized>(mut self, value: &T) -> Done {
        if is::<T, Decimal>() {
            self.kind = Kind::Decimal;
        } else if is::<T, NaiveDate>() || is::<T, NaiveDateTime>() {
            self.kind = Kind::Date;
        }
        match self.kind {
            Kind::Decimal | Kind::Date if S::WANTS_ONLY_NUMBERS => Ok(()),
            _ => value.serialize(self),
        }
    }

    #[inline]
    fn member<T: Serialize + ?Sized>(&mut self, name: Option<&str>, value: &T) -> Done {
        let (sink, buffers) = (&mut *self.sink, &mut *self.buffers);
        Part { sink, buffers, name, is_whole_item: false, kind: Kind::Text }.value(value)
    }

    #[inline]
    fn take(self, cell: Cell<'_>) -> Done {
        self.sink.take(self.name, cell)
    }

    #[inline]
    fn enter(self, tag: Option<&str>) -> Result<Self, WriteError> {
        if !self.is_whole_item && !S::WANTS_ONLY_NUMBERS {
            let name = self.name.map_or("a value".to_owned(), |name| format!("`{name}`"));
            return Err(WriteError::of_code(format!(
                "{name} has values inside it, and this format's records are flat; \
                 turn it into text or into fields of its own first"
            )));
        }
        tag.map_or(Ok(()), |tag| self.sink.take(None, Cell::Text(tag)))?;
        Ok(self)
    }
}

impl Kind {
    #[inline]
    fn of(self, text: &str) -> Cell<'_> {
        match self {
            Self::Text => Cell::Text(text),
            Self::Decimal => Cell::DecimalText(text),
            Self::Date => Cell::DateText(text),
        }
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty) $cell:ident)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Done {
            self.take(Cell::$cell(value.into()))
        }
    )*};
}

impl<S: Sink> Serializer for Part<'_, S> {
    type Ok = ();
    type Error = WriteError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    scalars! {
        serialize_bool(bool) Bool serialize_f32(f32) Single serialize_f64(f64) Double
        serialize_i8(i8) Integer serialize_i16(i16) Integer serialize_i32(i32) Integer
        serialize_i64(i64) Integer serialize_i128(i128) Integer serialize_u8(u8) Integer
        serialize_u16(u16) Integer serialize_u32(u32) Integer serialize_u64(u64) Integer
        serialize_bytes(&[u8]) Bytes
    }

    fn serialize_u128(self, value: u128) -> Done {
        match i128::try_from(value) {
            Ok(value) => self.take(Cell::Integer(value)),
            Err(_) => self.take(Cell::DecimalText(itoa::Buffer::new().format(value))),
        }
    }

    fn serialize_char(self, value: char) -> Done {
        self.take(Cell::Text(value.encode_utf8(&mut [0; 4])))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Done {
        self.sink.take(self.name, self.kind.of(text))
    }

    #[inline]
    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Done {
        let shown = &mut self.buffers.shown;
        shown.clear();
        write!(shown, "{value}").map_err(<WriteError as ser::Error>::custom)?;
        self.sink.take(self.name, self.kind.of(shown))
    }

    #[inline]
    fn serialize_none(self) -> Done {
        self.take(Cell::Null)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.sink.expect_some();
        self.value(value)
    }

    fn serialize_unit(self) -> Done {
        self.take(Cell::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.take(Cell::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Done {
        self.take(Cell::Text(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        self.value(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        tag: &str,
        value: &T,
    ) -> Done {
        self.enter(Some(tag))?.value(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, WriteError> {
        self.enter(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, WriteError> {
        self.enter(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, WriteError> {
        self.enter(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        tag: &str,
        _: usize,
    ) -> Result<Self, WriteError> {
        self.enter(Some(tag))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, WriteError> {
        let entered = self.enter(None)?;
        entered.sink.expect_map().map(|()| entered)
    }

    #[inline]
    fn serialize_struct(self, name: &str, _: usize) -> Result<Self, WriteError> {
        if name == JSON_NUMBER {
            Ok(Self { kind: Kind::Decimal, ..self })
        } else {
            self.enter(None)
        }
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        tag: &str,
        _: usize,
    ) -> Result<Self, WriteError> {
        self.enter(Some(tag))
    }
}

macro_rules! compounds {
    ($($compound:ident { $($methods:tt)* })*) => {$(
        impl<S: Sink> ser::$compound for Part<'_, S> {
            type Ok = ();
            type Error = WriteError;

            compounds!(@ $($methods)*);

            #[inline]
            fn end(self) -> Done {
                Ok(())
            }
        }
    )*};
    (@ unnamed $method:ident) => {
        fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
            self.member(None, value)
        }
    };
    (@ named) => {
        #[inline]
        fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Done {
            if let Kind::Decimal = self.kind {
                // This is the only field of a JSON number.
                return value.serialize(Part { sink: &mut *self.sink, buffers: &mut *self.buffers, ..*self });
            }
            self.member(Some(name), value)
        }

        /// A skipped field is written as null, so that the other fields stay in their columns.
        fn skip_field(&mut self, name: &'static str) -> Done {
            self.sink.take(Some(name), Cell::Null)
        }
    };
    (@ keyed) => {
        fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
            self.buffers.key.clear();
            if S::WANTS_ONLY_NUMBERS { Ok(()) } else { Cells::default().split(key, &mut self.buffers.key) }
        }

        fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
            let key = std::mem::take(&mut self.buffers.key);
            self.member(Some(&key), value).map(|()| self.buffers.key = key)
        }
    };
}

compounds! {
    SerializeSeq { unnamed serialize_element }
    SerializeTuple { unnamed serialize_element }
    SerializeTupleStruct { unnamed serialize_field }
    SerializeTupleVariant { unnamed serialize_field }
    SerializeStruct { named }
    SerializeStructVariant { named }
    SerializeMap { keyed }
}

/// Collects the text of a single value, such as a map's key.
impl Sink for String {
    fn take(&mut self, _: Option<&str>, cell: Cell<'_>) -> Result<(), WriteError> {
        Ok(cell.as_text(|text| self.push_str(text))?)
    }
}
