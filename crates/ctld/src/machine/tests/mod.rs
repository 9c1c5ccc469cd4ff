//! Stories told to the machine.
