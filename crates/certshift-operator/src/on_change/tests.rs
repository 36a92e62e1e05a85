//! Drives the real plan against a model of the API server and of a Deployment's controller.

mod cases;
mod simulation;
mod world;
