//! What a consumer has been given, input by input, and how a delivery changes that.

use certshift_core::record;
use jiff::Timestamp;

use crate::delivery::RequiredAction;
use crate::on_change::fingerprint::{Comparison, ConsumerFingerprint};
use crate::on_change::observe::{Input, Observation, Source};
use crate::on_change::record::{
    DeliveryRecord, Immutable, InputRecord, MissedChange, StoredAnnotations,
};

/// A rotation has three phases, and a request may come back after a later one.
const KEPT_OCCASIONS: usize = 4;
const MAX_REMOVED_KEYS: usize = 64;

pub(crate) struct DeliveryState {
    fingerprint: ConsumerFingerprint,
    record: DeliveryRecord,
}

impl DeliveryState {
    /// The stored state, for the inputs that the consumer has now. A new input counts as given: it
    /// came with opting in or with an edit of the consumer, which had its own effect.
    pub(crate) fn of(observation: &Observation) -> Self {
        let Observation { key, stored, inputs, sources, .. } = observation;
        let fingerprint = stored.fingerprint.as_deref().and_then(|text| key.parse(text));
        let DeliveryRecord { inputs: records, mut occasions, stamp } = stored.record();
        occasions.retain(|name, _| sources.iter().any(|source| source.object.name == *name));
        let mut state = Self {
            fingerprint: key.fingerprint(inputs.iter().map(|input| &input.fingerprint)),
            record: DeliveryRecord { occasions, stamp, ..DeliveryRecord::default() },
        };
        for input in inputs {
            if let Some(content) =
                fingerprint.as_ref().and_then(|it| it.content_of(&input.fingerprint))
            {
                state.fingerprint.set(&input.fingerprint, content);
                *state.record_mut(input) =
                    records.get(&input.fingerprint.name).cloned().unwrap_or_default();
            } else if input.required_action == RequiredAction::Restart {
                state.record_mut(input).assumed_from = input.written();
            }
            if !state.is_behind(input) {
                state.describe_present(input);
            }
        }
        state
    }

    pub(crate) fn has_changed(&self, input: &Input) -> bool {
        self.fingerprint.compare(&input.fingerprint) == Comparison::Changed
    }

    /// Whether Pods were left with older content of `input`, which they read only when they start.
    pub(crate) fn has_missed(&self, input: &Input) -> bool {
        self.record(input).is_some_and(|it| it.missed.is_some())
    }

    pub(crate) fn is_behind(&self, input: &Input) -> bool {
        self.has_changed(input) || self.has_missed(input)
    }

    /// Whether the source was immutable, and an object of the same name has other content now.
    pub(crate) fn is_replaced(&self, input: &Input) -> bool {
        match self.record(input).and_then(|it| it.immutable) {
            Some(Immutable::Replaced) => true,
            Some(Immutable::Unchanged) => self.has_changed(input),
            None => false,
        }
    }

    /// When a Pod that lacks the present content of `input` stops working.
    pub(crate) fn deadline(&self, input: &Input) -> Option<Timestamp> {
        let needs = input.source.as_ref().and_then(|source| source.needs.as_ref());
        let expires = self.record(input).and_then(|it| it.expires);
        needs.and_then(|needs| needs.deadline).into_iter().chain(expires).min()
    }

    /// When the source was given the present content of `input`, if its time of writing shows that.
    /// The API server records no time for a write that only removes a key.
    pub(super) fn written(&self, input: &Input) -> Option<Timestamp> {
        let removal_after = self.record(input).and_then(|record| record.removal_after);
        let is_dated = input.exists && self.has_every_key(input);
        input.written().filter(|time| is_dated && Some(*time) != removal_after)
    }

    /// Whether a Pod that was `created` then is only assumed to have the content of `input`.
    pub(crate) fn is_assumed(&self, input: &Input, created: Timestamp) -> bool {
        self.record(input).and_then(|it| it.assumed_from).is_some_and(|time| created < time)
    }

    pub(super) fn record(&self, input: &Input) -> Option<&InputRecord> {
        self.record.inputs.get(&input.fingerprint.name)
    }

    pub(super) fn mark_given(&mut self, input: &Input) {
        let may_hide_removal = input.key_tags.is_some() && !self.has_every_key(input);
        self.advance(input);
        let record = self.record_mut(input);
        (record.missed, record.assumed_from) = (None, None);
        if may_hide_removal {
            record.removal_after = input.written();
        }
        self.describe_present(input);
    }

    pub(super) fn mark_missed(&mut self, input: &Input) {
        self.mark_postponed(input);
        self.advance(input);
    }

    /// Notes a change that is not delivered yet. A Pod may start with it, so the input stays behind
    /// even if the change is taken back.
    pub(super) fn mark_postponed(&mut self, input: &Input) {
        let kept = self.fingerprint.content_of(&input.fingerprint).unwrap_or_default().to_owned();
        let since = input.written();
        let record = self.record_mut(input);
        record.missed.get_or_insert(MissedChange { kept, since });
        // A Pod that starts from now on has these keys, so their removal must be noticed too.
        if let (Some(keys), Some(present)) = (&mut record.keys, &input.key_tags) {
            keys.extend(present.iter().cloned());
            // Keys that keep changing must not make the annotation grow without end.
            record.keys.take_if(|keys| keys.len() > present.len() + MAX_REMOVED_KEYS);
        }
    }

    /// Notes that no kubelet has a copy of the source any more.
    pub(super) fn forget_copies(&mut self, input: &Input) {
        self.record_mut(input).immutable = None;
        self.mark_given(input);
    }

    pub(super) fn has_restarted_for(&self, source: &Source, occasion: &String) -> bool {
        self.record.occasions.get(&source.object.name).is_some_and(|it| it.contains(occasion))
    }

    pub(super) fn mark_restarted_for(&mut self, source: &Source, occasion: &str) {
        let occasions = self.record.occasions.entry(source.object.name.clone()).or_default();
        occasions.insert(0, occasion.to_owned());
        occasions.truncate(KEPT_OCCASIONS);
    }

    pub(super) fn mark_stamped(&mut self, stamp: String) {
        self.record.stamp = Some(stamp);
    }

    pub(super) fn annotations(&self) -> StoredAnnotations {
        let mut record = self.record.clone();
        record.inputs.retain(|_, input| *input != InputRecord::default());
        StoredAnnotations {
            fingerprint: (!self.fingerprint.is_empty()).then(|| self.fingerprint.to_string()),
            delivery: (record != DeliveryRecord::default()).then(|| record::encode_line(&record)),
        }
    }

    fn has_every_key(&self, input: &Input) -> bool {
        let recorded = self.record(input).and_then(|record| record.keys.as_ref());
        match &input.key_tags {
            Some(tags) => recorded.is_some_and(|keys| keys.is_subset(tags)),
            None => !(input.takes_all_keys && self.has_changed(input)),
        }
    }

    fn advance(&mut self, input: &Input) {
        if self.is_replaced(input) {
            self.record_mut(input).immutable = Some(Immutable::Replaced);
        }
        self.fingerprint.set(&input.fingerprint, &input.fingerprint.content);
    }

    fn describe_present(&mut self, input: &Input) {
        let record = self.record_mut(input);
        (record.keys, record.expires) = (input.key_tags.clone(), input.expires);
        record.absent_key.clone_from(&input.absent_key);
        record.removal_after.take_if(|time| Some(*time) != input.written());
        // KEDA reads from the API server, and not through a kubelet.
        if input.required_action != RequiredAction::Nudge
            && input.source.as_ref().is_some_and(|source| source.is_immutable)
        {
            record.immutable.get_or_insert(Immutable::Unchanged);
        }
    }

    fn record_mut(&mut self, input: &Input) -> &mut InputRecord {
        self.record.inputs.entry(input.fingerprint.name.clone()).or_default()
    }
}
