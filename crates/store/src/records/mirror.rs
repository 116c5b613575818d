//! Declaring a record together with its conversions. They name every field and variant, so a
//! change to the domain does not compile until someone has decided what is stored.

use std::collections::BTreeMap;

use cordon_domain::{
    AccountId, AuditId, Category, Day, DecisionId, EventKind, Failure, Fingerprint, GapReason,
    Hash, LoginId, Metadata, PartHashes, Pdq, Plan, Policy, RescanId, Role, Rule, Ruling, ScanId,
    Scope, SigningKey, Status, Timestamp, UploadId, Verdict, WebhookState,
};

/// The stored form of a `T`.
pub(crate) trait Mirror<T> {
    fn of(value: &T) -> Self;
    fn restore(self) -> T;
}

macro_rules! mirror {
    () => {};
    ($(#[$derive:meta])* struct $name:ident = $value:ty { $($(#[$meta:meta])* $field:ident: $type:ty),+ $(,)? } $($rest:tt)*) => {
        #[serde_with::skip_serializing_none]
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$derive])*
        pub(crate) struct $name { $($(#[$meta])* $field: $type),+ }

        const _: () = {
            type Value = $value;
            impl Mirror<Value> for $name {
                fn of(Value { $($field),+ }: &Value) -> Self {
                    Self { $($field: Mirror::of($field)),+ }
                }
                fn restore(self) -> Value {
                    Value { $($field: self.$field.restore()),+ }
                }
            }
        };
        mirror! { $($rest)* }
    };
    (enum $name:ident = $value:ty { $(
        $variant:ident $({ $($(#[$meta:meta])* $field:ident: $type:ty),+ })? $(($only:ident: $only_type:ty))?
    ),+ $(,)? } $($rest:tt)*) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub(crate) enum $name { $($variant $({ $($(#[$meta])* $field: $type),+ })? $(($only_type))?),+ }

        const _: () = {
            type Value = $value;
            impl Mirror<Value> for $name {
                fn of(value: &Value) -> Self {
                    match value { $(
                        Value::$variant $({ $($field),+ })? $(($only))? =>
                            Self::$variant $({ $($field: Mirror::of($field)),+ })? $((Mirror::of($only)))?
                    ),+ }
                }
                fn restore(self) -> Value {
                    match self { $(
                        Self::$variant $({ $($field),+ })? $(($only))? =>
                            Value::$variant $({ $($field: $field.restore()),+ })? $(($only.restore()))?
                    ),+ }
                }
            }
        };
        mirror! { $($rest)* }
    };
}

macro_rules! stored_as_they_are {
    ($($type:ty),+) => {$(
        impl Mirror<Self> for $type {
            fn of(value: &Self) -> Self {
                value.clone()
            }
            fn restore(self) -> Self {
                self
            }
        }
    )+};
}

stored_as_they_are! {
    (), bool, u16, u32, u64, usize, i64, f32, f64, String, AccountId, ScanId, UploadId, Hash, Day, Timestamp,
    Fingerprint, Metadata, SigningKey, Plan, Verdict, Failure, Category, GapReason,
    (SigningKey, Timestamp), (String, String), BTreeMap<Verdict, u64>, BTreeMap<u8, u32>, BTreeMap<String, u32>,
    DecisionId, LoginId, Pdq, Policy, Role, Rule, Ruling, AuditId, Scope, EventKind, PartHashes, RescanId, Status,
    WebhookState
}

impl<T, R: Mirror<T>> Mirror<Option<T>> for Option<R> {
    fn of(value: &Option<T>) -> Self {
        value.as_ref().map(R::of)
    }

    fn restore(self) -> Option<T> {
        self.map(R::restore)
    }
}

impl<T, R: Mirror<T>> Mirror<Vec<T>> for Vec<R> {
    fn of(values: &Vec<T>) -> Self {
        values.iter().map(R::of).collect()
    }

    fn restore(self) -> Vec<T> {
        self.into_iter().map(R::restore).collect()
    }
}

impl<T, R: Mirror<T>> Mirror<Box<T>> for Box<R> {
    fn of(value: &Box<T>) -> Self {
        Self::new(R::of(value))
    }

    fn restore(self) -> Box<T> {
        Box::new((*self).restore())
    }
}
