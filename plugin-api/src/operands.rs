//! The Rust types that a [`Program`](crate::Program) takes and gives.
//!
//! | Type | In the graph | Holds |
//! |---|---|---|
//! | `Vec<f32>`, `Vec<i32>` | a [`Value`] | any number of rows, as wide as the graph says |
//! | [`Rows`] | a [`Value`] | the same, with its width |
//! | `f32`, `i32` | a [`Value`] | one row of one channel |
//! | [`Sampling`] | a [`Value`] | one row of [`Sampling::CHANNELS`] floats |
//! | `Option<T>` | an `Option` | what only some checkpoints' graphs have |
//! | `Vec<Rows>` | a `Vec<Value>` | a list whose length is fixed at load |
//! | `()` | `()` | nothing |
//! | a struct from [`operands!`](crate::operands!) | its twin struct | any of these, by name |

use crate::op::{Op, Subgraph};
use crate::{Error, Result, Rows, Sampling, Value, require};

/// The inputs or the outputs of one call. Implement it with [`operands!`](crate::operands!).
pub trait Operands: Sized {
    /// The graph's values that stand for the data.
    type Values: Clone;

    /// Appends every value, in the order in which [`Self::unpack`] reads their rows.
    fn list(values: &Self::Values, list: &mut Vec<Value>);

    /// Hands the data to the graph's inputs.
    fn pack(self, values: &Self::Values, inputs: &mut CallInputs) -> Result<()>;

    /// Takes the data from the next of a call's outputs.
    fn unpack(values: &Self::Values, outputs: &mut CallOutputs) -> Result<Self>;
}

/// One of a graph's inputs.
#[derive(Clone, Copy)]
pub(crate) struct InputSlot {
    pub value: Value,
    pub channels: usize,
}

impl InputSlot {
    /// A graph's inputs, in the order in which the host expects their rows.
    pub fn all_of(graph: &Subgraph) -> Vec<Self> {
        let mut slots = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            if let Op::Input(input) = node.op {
                slots.push(Self {
                    value: Value(index),
                    channels: input.channels,
                });
            }
        }
        slots
    }
}

/// Collects the inputs of one sequence, and puts them in the graph's order.
pub struct CallInputs<'a> {
    slots: &'a [InputSlot],
    rows: Vec<Rows>,
}

impl<'a> CallInputs<'a> {
    pub(crate) fn new(slots: &'a [InputSlot]) -> Self {
        let rows = vec![Rows::floats(0, Vec::new()); slots.len()];
        Self { slots, rows }
    }

    /// Sets the input `value` to the rows that `make` builds for the input's width.
    pub fn set(&mut self, value: Value, make: impl FnOnce(usize) -> Rows) -> Result<()> {
        let Some(index) = self.slots.iter().position(|slot| slot.value == value) else {
            return Err(Error::failed(format!("value {} is not an input", value.0)));
        };
        self.rows[index] = make(self.slots[index].channels);
        Ok(())
    }

    pub(crate) fn into_rows(self) -> Vec<Rows> {
        self.rows
    }
}

/// The outputs of a call that have not been read yet.
pub struct CallOutputs(std::vec::IntoIter<Rows>);

impl CallOutputs {
    pub(crate) fn new(rows: Vec<Rows>) -> Self {
        Self(rows.into_iter())
    }

    /// Takes the next output.
    pub fn take(&mut self) -> Result<Rows> {
        self.0
            .next()
            .ok_or_else(|| Error::failed("the host gave too few outputs"))
    }
}

/// Data that is one input or one output of a graph.
pub trait Operand: Sized {
    /// The data as rows, for an input that is `channels` wide.
    fn into_rows(self, channels: usize) -> Rows;

    /// Fails if the rows are of the wrong kind or number.
    fn from_rows(rows: Rows) -> Result<Self>;
}

impl<T: Operand> Operands for T {
    type Values = Value;

    fn list(value: &Value, list: &mut Vec<Value>) {
        list.push(*value);
    }

    fn pack(self, value: &Value, inputs: &mut CallInputs) -> Result<()> {
        inputs.set(*value, |channels| self.into_rows(channels))
    }

    fn unpack(_: &Value, outputs: &mut CallOutputs) -> Result<Self> {
        Self::from_rows(outputs.take()?)
    }
}

impl Operand for Rows {
    fn into_rows(self, _: usize) -> Rows {
        self
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        Ok(rows)
    }
}

impl Operand for Vec<f32> {
    fn into_rows(self, channels: usize) -> Rows {
        Rows::floats(channels, self)
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        rows.into_floats()
    }
}

impl Operand for Vec<i32> {
    fn into_rows(self, channels: usize) -> Rows {
        Rows::ids(channels, self)
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        rows.into_ids()
    }
}

impl Operand for f32 {
    fn into_rows(self, _: usize) -> Rows {
        Rows::floats(1, vec![self])
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        only_element(rows.as_floats()?)
    }
}

impl Operand for i32 {
    fn into_rows(self, _: usize) -> Rows {
        Rows::ids(1, vec![self])
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        only_element(rows.as_ids()?)
    }
}

fn only_element<T: Copy>(elements: &[T]) -> Result<T> {
    let count = elements.len();
    require!(count == 1, "expected one element, got {count}");
    Ok(elements[0])
}

impl Operand for Sampling {
    fn into_rows(self, _: usize) -> Rows {
        self.to_row()
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        let row = rows.as_floats()?;
        require!(
            row.len() == Self::CHANNELS,
            "expected one row of sampling settings"
        );
        Ok(Self::from_row(row))
    }
}

impl Operands for () {
    type Values = ();

    fn list(_: &(), _: &mut Vec<Value>) {}

    fn pack(self, _: &(), _: &mut CallInputs) -> Result<()> {
        Ok(())
    }

    fn unpack(_: &(), _: &mut CallOutputs) -> Result<Self> {
        Ok(())
    }
}

impl<T: Operands> Operands for Option<T> {
    type Values = Option<T::Values>;

    fn list(values: &Self::Values, list: &mut Vec<Value>) {
        if let Some(values) = values {
            T::list(values, list);
        }
    }

    fn pack(self, values: &Self::Values, inputs: &mut CallInputs) -> Result<()> {
        match (self, values) {
            (Some(data), Some(values)) => data.pack(values, inputs),
            (None, None) => Ok(()),
            (Some(_), None) => Err(Error::failed("the graph has no such input")),
            (None, Some(_)) => Err(Error::failed("the graph needs this input")),
        }
    }

    fn unpack(values: &Self::Values, outputs: &mut CallOutputs) -> Result<Self> {
        match values {
            Some(values) => T::unpack(values, outputs).map(Some),
            None => Ok(None),
        }
    }
}

impl Operands for Vec<Rows> {
    type Values = Vec<Value>;

    fn list(values: &Vec<Value>, list: &mut Vec<Value>) {
        list.extend(values);
    }

    fn pack(self, values: &Vec<Value>, inputs: &mut CallInputs) -> Result<()> {
        require!(
            self.len() == values.len(),
            "the graph takes {} inputs here, not {}",
            values.len(),
            self.len()
        );
        for (rows, value) in self.into_iter().zip(values) {
            rows.pack(value, inputs)?;
        }
        Ok(())
    }

    fn unpack(values: &Vec<Value>, outputs: &mut CallOutputs) -> Result<Self> {
        values.iter().map(|_| outputs.take()).collect()
    }
}

/// Defines a struct of a program's inputs or outputs, and a twin with the same field names that
/// holds the graph's [`Value`]s. The [module](mod@crate::operands) lists the types of the fields.
///
/// ```ignore
/// plugin_api::operands! {
///     /// What one decoding step reads.
///     pub struct StepInputs, StepInputValues {
///         pub tokens: Vec<i32>,
///         pub speaker: Option<Vec<f32>>,
///     }
/// }
/// ```
#[macro_export]
macro_rules! operands {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident, $values:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),+ $(,)?
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $type,)+
        }

        #[doc = concat!("The graph's values for the fields of [`", stringify!($name), "`].")]
        #[derive(Clone)]
        $visibility struct $values {
            $(
                $(#[$field_attribute])*
                $field_visibility $field: <$type as $crate::operands::Operands>::Values,
            )+
        }

        impl $crate::operands::Operands for $name {
            type Values = $values;

            fn list(values: &$values, list: &mut Vec<$crate::Value>) {
                $(<$type as $crate::operands::Operands>::list(&values.$field, list);)+
            }

            fn pack(
                self,
                values: &$values,
                inputs: &mut $crate::operands::CallInputs,
            ) -> $crate::Result<()> {
                $(
                    $crate::operands::Operands::pack(self.$field, &values.$field, inputs)
                        .map_err(|error| error.within(stringify!($field)))?;
                )+
                Ok(())
            }

            fn unpack(
                values: &$values,
                outputs: &mut $crate::operands::CallOutputs,
            ) -> $crate::Result<Self> {
                Ok(Self {
                    $(
                        $field: $crate::operands::Operands::unpack(&values.$field, outputs)
                            .map_err(|error| error.within(stringify!($field)))?,
                    )+
                })
            }
        }
    };
}
