//! Conversion between the model and its protobuf form. Reading checks what it reads.

pub mod release;

use std::sync::Arc;

use bytes::Bytes;
use sluice_model::command::Replacement;
use sluice_model::constraint::Constraint;
use sluice_model::container::{ContainerName, Image, Mount};
use sluice_model::gres::Gres;
use sluice_model::ids::{AssociationId, Gid, JobId, QosId, RequestId, StepId, StoreId, Uid};
use sluice_model::index_set::IndexSet;
use sluice_model::licenses::Licenses;
use sluice_model::signal::Signal;
use sluice_model::spec::{MailEvent, Text};
use sluice_model::time::{TimeLimit, Timestamp};
use sluice_model::view::JobDetail;

use crate::pb;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct WireError(pub String);

impl WireError {
    /// For a value of an enum, or a kind of message, that this release lacks.
    pub fn unknown(what: impl std::fmt::Display) -> Self {
        Self(format!(
            "{what} is unknown to Sluice {}, and may be from a newer release",
            sluice_model::VERSION
        ))
    }
}

pub trait ToWire<W> {
    fn to_wire(&self) -> W;
}

pub trait FromWire<W>: Sized {
    fn from_wire(wire: W) -> Result<Self, WireError>;
}

/// Lets a message stand in a field that must be present, which prost declares as an `Option`.
#[macro_export]
macro_rules! wire_required {
    ($model:ty, $wire:ty) => {
        impl $crate::ToWire<Option<$wire>> for $model {
            fn to_wire(&self) -> Option<$wire> {
                Some($crate::ToWire::<$wire>::to_wire(self))
            }
        }

        impl $crate::FromWire<Option<$wire>> for $model {
            fn from_wire(wire: Option<$wire>) -> Result<Self, $crate::WireError> {
                let missing = || $crate::WireError(concat!(stringify!($model), " is missing").into());
                <Self as $crate::FromWire<$wire>>::from_wire(wire.ok_or_else(missing)?)
            }
        }
    };
}

/// Pairs a struct with a message whose fields have the same names.
#[macro_export]
macro_rules! wire_message {
    ($($model:ident)::+ <=> $($wire:ident)::+ { $($field:ident),* $(,)? }) => {
        impl $crate::ToWire<$($wire)::+> for $($model)::+ {
            fn to_wire(&self) -> $($wire)::+ {
                $($wire)::+ { $($field: $crate::ToWire::to_wire(&self.$field)),* }
            }
        }

        impl $crate::FromWire<$($wire)::+> for $($model)::+ {
            fn from_wire(wire: $($wire)::+) -> Result<Self, $crate::WireError> {
                Ok(Self { $($field: $crate::FromWire::from_wire(wire.$field)?),* })
            }
        }

        $crate::wire_required!($($model)::+, $($wire)::+);
    };
}

/// Pairs an enum without data with a protobuf enum whose values have the same names.
#[macro_export]
macro_rules! wire_enum {
    ($($model:ident)::+ <=> $wire:ty { $($variant:ident),* $(,)? }) => {
        impl $crate::ToWire<i32> for $($model)::+ {
            fn to_wire(&self) -> i32 {
                match self {
                    $(Self::$variant => <$wire>::$variant as i32),*
                }
            }
        }

        impl $crate::FromWire<i32> for $($model)::+ {
            fn from_wire(wire: i32) -> Result<Self, $crate::WireError> {
                match <$wire>::try_from(wire) {
                    $(Ok(<$wire>::$variant) => Ok(Self::$variant),)*
                    _ => Err($crate::WireError::unknown(format_args!("{} {wire}", stringify!($($model)::+)))),
                }
            }
        }
    };
}

/// Pairs an enum with a message that is one `oneof kind`. The `bare` variants hold no data.
#[macro_export]
macro_rules! wire_oneof {
    ($($model:ident)::+ <=> $($wire:ident)::+, $kind:ty { $($variant:ident),* $(,)? }
        $(bare { $($bare:ident),* })?) => {
        impl $crate::ToWire<$($wire)::+> for $($model)::+ {
            fn to_wire(&self) -> $($wire)::+ {
                type Kind = $kind;
                let kind = match self {
                    $(Self::$variant(data) => Kind::$variant($crate::ToWire::to_wire(data)),)*
                    $($(Self::$bare => Kind::$bare($crate::pb::Empty {}),)*)?
                };
                $($wire)::+ { kind: Some(kind) }
            }
        }

        impl $crate::FromWire<$($wire)::+> for $($model)::+ {
            fn from_wire(wire: $($wire)::+) -> Result<Self, $crate::WireError> {
                type Kind = $kind;
                match wire.kind {
                    $(Some(Kind::$variant(data)) => Ok(Self::$variant($crate::FromWire::from_wire(data)?)),)*
                    $($(Some(Kind::$bare(_)) => Ok(Self::$bare),)*)?
                    None => Err($crate::WireError::unknown(concat!("this kind of ", stringify!($($model)::+)))),
                }
            }
        }

        $crate::wire_required!($($model)::+, $($wire)::+);
    };
}

macro_rules! wire_as {
    ($($model:ty => $wire:ty, |$value:ident| $to:expr, |$read:ident| $from:expr;)*) => {$(
        impl ToWire<$wire> for $model {
            fn to_wire(&self) -> $wire {
                let $value = self;
                $to
            }
        }

        impl FromWire<$wire> for $model {
            fn from_wire($read: $wire) -> Result<Self, WireError> {
                $from
            }
        }
    )*};
}

macro_rules! wire_unchanged {
    ($($type:ty),*) => { wire_as!($($type => $type, |value| value.to_owned(), |wire| Ok(wire);)*); };
}

macro_rules! wire_number {
    ($($model:ident($wire:ty)),*) => { wire_as!($($model => $wire, |value| value.0, |wire| Ok($model(wire));)*); };
}

macro_rules! wire_text {
    ($($model:ty),*) => {
        wire_as!($($model => String, |value| value.to_string(), |wire| {
            wire.parse().map_err(|error| WireError(format!("{error}")))
        };)*);
    };
}

macro_rules! wire_list {
    ($($item:ty => $wire:ident),*) => {
        wire_as!($(Replacement<$item> => pb::$wire, |list| pb::$wire { items: list.items.to_wire() }, |wire| {
            Ok(Replacement { items: FromWire::from_wire(wire.items)? })
        };)*);
    };
}

wire_unchanged!(bool, i32, u32, u64, f32, f64, String, Bytes);
wire_number!(
    JobId(u32),
    Uid(u32),
    Gid(u32),
    AssociationId(u32),
    QosId(u32),
    StoreId(u64),
    RequestId(u64),
    Timestamp(i64),
    TimeLimit(u32),
    Signal(u32)
);
wire_text!(Constraint, Licenses, StepId, Image, ContainerName, Mount);
wire_as!(Text => String, |text| text.as_str().into(), |wire| Ok(wire.into()););
wire_list!(String => TextList, Constraint => TextList, Licenses => TextList, Gres => GresList, MailEvent => MailEventList);

wire_as!(JobDetail => Box<pb::JobDetail>, |detail| Box::new(detail.to_wire()), |wire| JobDetail::from_wire(*wire););

impl ToWire<pb::IndexSet> for IndexSet {
    fn to_wire(&self) -> pb::IndexSet {
        pb::IndexSet { bounds: self.bounds().iter().flat_map(|&(first, last)| [first, last]).collect() }
    }
}

impl FromWire<pb::IndexSet> for IndexSet {
    fn from_wire(wire: pb::IndexSet) -> Result<Self, WireError> {
        let (pairs, odd) = wire.bounds.as_chunks();
        Self::from_bounds(pairs.iter().map(|&[first, last]| (first, last)).collect())
            .filter(|_| odd.is_empty())
            .ok_or_else(|| WireError("a set of indexes is out of order or out of range".into()))
    }
}

wire_required!(IndexSet, pb::IndexSet);

impl<T: ToWire<W>, W> ToWire<Option<W>> for Option<T> {
    fn to_wire(&self) -> Option<W> {
        self.as_ref().map(T::to_wire)
    }
}

impl<T: FromWire<W>, W> FromWire<Option<W>> for Option<T> {
    fn from_wire(wire: Option<W>) -> Result<Self, WireError> {
        wire.map(T::from_wire).transpose()
    }
}

impl<T: ToWire<W>, W> ToWire<Vec<W>> for Vec<T> {
    fn to_wire(&self) -> Vec<W> {
        self.iter().map(T::to_wire).collect()
    }
}

impl<T: FromWire<W>, W> FromWire<Vec<W>> for Vec<T> {
    fn from_wire(wire: Vec<W>) -> Result<Self, WireError> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

macro_rules! wire_pointer {
    ($($pointer:ident),*) => {$(
        impl<T: ToWire<W>, W> ToWire<W> for $pointer<T> {
            fn to_wire(&self) -> W {
                T::to_wire(self)
            }
        }

        impl<T: FromWire<W>, W> FromWire<W> for $pointer<T> {
            fn from_wire(wire: W) -> Result<Self, WireError> {
                T::from_wire(wire).map(Self::new)
            }
        }
    )*};
}

wire_pointer!(Arc, Box);
