//! Reads a consumer, and every Secret, ConfigMap and KEDA object that it depends on.

mod caches;
mod consumer;
mod consumer_summary;
mod dependencies;
mod inputs;
mod keda;
mod observation;
mod observer;
mod reader;
mod source_reader;
mod unfinished_restarts;

pub(super) use caches::OnChangeCaches;
pub(super) use consumer::{Consumer, ConsumerObject};
pub(super) use consumer_summary::{TemplateWrite, membership_topic, progress_topic};
pub(super) use dependencies::{Dependencies, missing};
pub(super) use inputs::{CERTIFICATE_KEY, Input, Source, expiry_of};
pub(super) use keda::{KedaDetector, ScaledResource, ScaledSpec};
pub(super) use observation::{Observation, ObservedPod, Pods};
pub(super) use observer::{Observer, SharedReaders};
pub(super) use reader::SubscribingReader;
pub(super) use unfinished_restarts::{UnfinishedRestart, unfinished_restarts};
