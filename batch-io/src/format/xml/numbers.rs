//! Lets quick-xml write the numbers of a `serde_json::Value`. Such a number presents itself as a struct.

use crate::value::JSON_NUMBER;
use serde::{Serialize, Serializer, ser};

/// Wraps an item or a serializer. Everything passes through unchanged, except that a JSON number becomes its text.
pub struct Plain<T>(pub T);

impl<T: Serialize + ?Sized> Serialize for Plain<&T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Plain(serializer))
    }
}

macro_rules! forward {
    (values $($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
    (wrappers $($method:ident($($name:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &Plain(value))
        }
    )*};
    (compounds $($compound:ident $method:ident($($name:ident: $type:ty),*))*) => {$(
        type $compound = Plain<S::$compound>;

        fn $method(self, $($name: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($name),*).map(Plain)
        }
    )*};
    (parts $($compound:ident { $($method:ident($($name:ident: $type:ty),*))* })*) => {$(
        impl<C: ser::$compound> ser::$compound for Plain<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: $type,)* value: &T) -> Result<(), C::Error> {
                self.0.$method($($name,)* &Plain(value))
            })*

            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
            }
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Plain<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeStruct = Struct<S>;

    forward! { values
        serialize_bool(value: bool) serialize_f32(value: f32) serialize_f64(value: f64) serialize_char(value: char)
        serialize_i8(value: i8) serialize_i16(value: i16) serialize_i32(value: i32) serialize_i64(value: i64)
        serialize_u8(value: u8) serialize_u16(value: u16) serialize_u32(value: u32) serialize_u64(value: u64)
        serialize_i128(value: i128) serialize_u128(value: u128) serialize_str(value: &str) serialize_bytes(value: &[u8])
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }

    forward! { wrappers
        serialize_some() serialize_newtype_struct(name: Name)
        serialize_newtype_variant(name: Name, index: u32, variant: Name)
    }

    forward! { compounds
        SerializeSeq serialize_seq(length: Option<usize>)
        SerializeMap serialize_map(length: Option<usize>)
        SerializeTuple serialize_tuple(length: usize)
        SerializeTupleStruct serialize_tuple_struct(name: Name, length: usize)
        SerializeTupleVariant serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize)
        SerializeStructVariant serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize)
    }

    #[inline]
    fn serialize_struct(self, name: Name, length: usize) -> Result<Struct<S>, S::Error> {
        match name {
            JSON_NUMBER => Ok(Struct::Number(Some(self.0), None)),
            _ => self.0.serialize_struct(name, length).map(Struct::Fields),
        }
    }
}

forward! { parts
    SerializeSeq { serialize_element() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStructVariant { serialize_field(name: Name) }
}

pub enum Struct<S: Serializer> {
    Fields(S::SerializeStruct),
    /// The serializer until it has written the number's text, and then its result.
    Number(Option<S>, Option<S::Ok>),
}

impl<S: Serializer> ser::SerializeStruct for Struct<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    #[inline]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: Name,
        value: &T,
    ) -> Result<(), S::Error> {
        match self {
            Self::Fields(fields) => fields.serialize_field(name, &Plain(value)),
            Self::Number(serializer, written) => {
                *written =
                    serializer.take().map(|serializer| value.serialize(serializer)).transpose()?;
                Ok(())
            }
        }
    }

    #[inline]
    fn end(self) -> Result<S::Ok, S::Error> {
        match self {
            Self::Fields(fields) => fields.end(),
            Self::Number(_, written) => {
                written.ok_or_else(|| ser::Error::custom("a number has no digits"))
            }
        }
    }
}
