//! What a replica writes on the Lease.

use super::{Member, Plan, Standing};
use crate::{
    election::{Positions, Write},
    model::{shard::Buckets, upstream::jiff::Timestamp},
    sharding::table::{HOLDER, Replica, Table},
};
use std::time::{Duration, Instant};

impl Member {
    /// What the Lease should say now. `None` if it is not this replica's to write.
    pub(super) fn plan(&mut self, now: Instant) -> Option<Plan> {
        let is_inside = matches!(self.standing, Standing::Inside { .. });
        if self.is_leaving && !self.is_listed() && (!is_inside || self.resigns_by.is_some()) {
            return None;
        }
        let is_safe = self.unsafe_until <= now;
        let epoch = || format!("{}-{}", self.identity, self.writes);
        let mut table = match &self.table {
            Some(table) => table.clone(),
            None if is_safe => Table::new(self.terms.clone(), epoch(), false),
            None if is_inside => Table::new(self.terms.clone(), epoch(), true),
            None => return None,
        };
        table.settling &= !is_safe;
        let silent = self.beats.iter().filter(|(name, (_, end))| *end <= now && **name != self.identity);
        silent.for_each(|(name, _)| table.remove(name));
        self.holdings.handed.clone().into_iter().for_each(|handed| table.hand_over(handed));
        if self.resigns_by.is_some() {
            table.remove(&self.identity);
            let table = Some(table).filter(|table| !table.replicas.is_empty() || table.settling);
            return Some(Plan { table, claimed: Buckets::NONE, watches: Positions::default() });
        }
        Some(self.take_part_in(table))
    }

    fn take_part_in(&mut self, mut table: Table) -> Plan {
        let beat = table.replicas.get(&self.identity).map_or(0, |own| own.beat);
        let seconds = self.timings.lease.as_secs_f64().ceil() as u64;
        let own = |buckets| Replica { beat, seconds, buckets, leaving: self.is_leaving };
        table.replicas.insert(self.identity.clone(), own(self.holdings.all()));
        // Only an edit by hand names a leader that is no replica.
        table.leader.take_if(|leader| !table.replicas.contains_key(leader));
        if self.leads || (table.leader.is_none() && !table.settling && !self.is_leaving) {
            table.leader = Some(self.identity.clone());
        }
        table.leader.take_if(|leader| self.has_stepped_down && *leader == self.identity);
        let mut claimed = Buckets::NONE;
        if !table.settling {
            let share = table.share_of(&self.identity);
            self.holdings.keep(share);
            claimed = table.free().lowest(share.saturating_sub(self.holdings.all().len()));
            table.replicas.insert(self.identity.clone(), own(self.holdings.all() | claimed));
        }
        let watches = table.take_over(claimed).unwrap_or_default();
        Plan { table: Some(table), claimed, watches }
    }

    pub(super) fn write_of(&self, plan: &Plan, time: Timestamp) -> Option<Write> {
        let (Some(table), seen) = (&plan.table, self.seen.as_ref()) else {
            return Some(Write::release(self.seen.as_ref()?, &Positions::default(), time).with_shards(None));
        };
        let mut table = table.clone();
        table.replicas.get_mut(&self.identity).into_iter().for_each(|own| own.beat = self.writes + 1);
        // A replica that does not shard must wait for the slowest, and for those whom a deletion has hidden.
        let hidden = self.deleted.or(seen.map(|lease| lease.duration)).filter(|_| table.settling);
        let durations = table.replicas.values().map(|replica| Duration::from_secs(replica.seconds)).chain(hidden);
        let duration = durations.max().unwrap_or(self.timings.lease);
        Some(Write::claim(seen, HOLDER, duration, time).with_shards(Some(table.to_annotation())))
    }
}
