//! Watches that keep only a summary of each object, and wake the tasks that depend on one.
//!
//! kube's reflector keeps whole objects, so its memory would follow the size of the cluster's Secrets.

mod cache;
mod definitions;
mod health;
mod index;
mod summaries;
mod task;

pub use cache::SummaryCache;
pub use health::{WatchHealth, WatchMonitor};
pub use index::{Subscription, Topic, WatchIndex};
pub use summaries::TopicsFn;
