//! What a list or a watch is narrowed to.

use kube::api::ListParams;

use crate::{Kind, ObjectRef};

/// The default is every object in every namespace.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ListFilter {
    namespace: Option<String>,
    pub(crate) labels: String,
    pub(crate) fields: String,
}

impl ListFilter {
    /// `None` stands for every namespace.
    pub fn within(namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::default() }
    }

    /// Takes a label selector, as text or as a `Selector`.
    pub fn labels(self, selector: impl ToString) -> Self {
        Self { labels: selector.to_string(), ..self }
    }

    pub fn fields(self, selector: impl ToString) -> Self {
        Self { fields: selector.to_string(), ..self }
    }

    pub(crate) fn collection(&self, kind: Kind) -> ObjectRef {
        kind.all_in(self.namespace.as_deref().unwrap_or_default())
    }

    pub(super) fn first_page(&self, kind: Kind) -> ListParams {
        ListParams::default().limit(kind.page_size()).labels(&self.labels).fields(&self.fields)
    }
}
