//! Reads a consumer, and every Secret, ConfigMap and KEDA object that it depends on.

mod caches;
mod consumer;
mod dependencies;
mod inputs;
mod keda;
mod reader;

pub(super) use caches::OnChangeCaches;
pub(super) use consumer::{Consumer, ConsumerObject};
pub(super) use dependencies::Dependencies;
pub(super) use inputs::{Input, read_inputs};
pub(super) use keda::{KedaDetector, ScaledResource, ScaledSpec};
pub(super) use reader::SubscribingReader;
