#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::string_slice
)]

mod accepted;
mod gate;
mod issuing;
mod paths;
mod pem_edits;
mod planning;
mod reading;
mod records;
mod reporting;
mod roots;
mod sealing;
mod signing;
mod simulation;
mod spelling;
mod trusting;
mod world;
