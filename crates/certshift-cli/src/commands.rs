//! The arguments and the printing of each command.

pub(crate) mod check;
pub(crate) mod cluster;
pub(crate) mod doctor;
pub(crate) mod generate;
pub(crate) mod node;
pub(crate) mod rotate;
pub(crate) mod run;
pub(crate) mod status;
