//! Who holds which buckets, as it is stored in an annotation of the Lease.

use crate::{
    election::{Lease, Positions},
    model::shard::{BUCKETS, Buckets},
};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap};

/// The Lease's `holderIdentity` while any replica shards. To a replica that does not, that is just another leader.
pub(super) const HOLDER: &str = "evenkeel-shards";
const FORMAT: u32 = 1;
/// Half of what the server allows for all of an object's annotations.
const LONGEST: usize = 128 << 10;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Table {
    #[serde(flatten)]
    terms: Terms,
    /// Who made it. It tells this table from one that was made after a deletion.
    pub epoch: String,
    /// It was made after a deletion, so somebody may hold buckets that it does not show yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settling: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    pub replicas: BTreeMap<String, Replica>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    handed: Option<Handed>,
}

/// What all replicas must agree on. One that ran a controller whole while another ran a part would run primaries twice.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Terms {
    format: u32,
    buckets: usize,
    controllers: Vec<String>,
    /// Which they serve. One that served others would leave some primaries of its buckets to nobody.
    namespaces: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Replica {
    /// It changes with each renewal.
    pub beat: u64,
    /// How long the others wait for that.
    pub seconds: u64,
    pub buckets: Buckets,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leaving: bool,
}

/// Free buckets, with the versions at which the watches show all that their last holders saw and wrote.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Handed {
    pub buckets: Buckets,
    pub watches: Positions,
}

impl Handed {
    pub fn join(earlier: Option<Self>, later: Self) -> Self {
        match earlier.filter(|earlier| !earlier.buckets.is_empty()) {
            Some(Self { buckets, watches }) => {
                Self { buckets: buckets | later.buckets, watches: watches.and(&later.watches) }
            }
            None => later,
        }
    }
}

impl Terms {
    pub fn new(mut controllers: Vec<String>, namespaces: String) -> Self {
        controllers.sort_unstable();
        Self { format: FORMAT, buckets: BUCKETS, controllers, namespaces }
    }

    fn check(&self, theirs: &Self) -> Result<(), String> {
        if theirs.format != self.format {
            return Err(format!("they keep their table in format {}, and this one in {}", theirs.format, self.format));
        }
        if theirs.buckets != self.buckets {
            return Err(format!("they have {} buckets, and this one has {}", theirs.buckets, self.buckets));
        }
        if theirs.controllers != self.controllers {
            return Err(format!("they shard {:?}, and this one shards {:?}", theirs.controllers, self.controllers));
        }
        if theirs.namespaces != self.namespaces {
            return Err(format!(
                "they serve the namespaces {:?}, and this one serves {:?}",
                theirs.namespaces, self.namespaces
            ));
        }
        Ok(())
    }
}

impl Table {
    pub fn new(terms: Terms, epoch: String, settling: bool) -> Self {
        Self { terms, epoch, settling, leader: None, replicas: BTreeMap::new(), handed: None }
    }

    /// `None` unless replicas that shard hold the Lease. The error says why this one cannot join them.
    pub fn on(lease: &Lease, terms: &Terms) -> Option<Result<Self, String>> {
        let text = lease.shards.as_deref().unwrap_or_default();
        let read = || match serde_json::from_str::<Self>(text) {
            Ok(table) => terms.check(&table.terms).map(|()| table),
            Err(_) => {
                serde_json::from_str(text).ok().map_or(Ok(()), |theirs| terms.check(&theirs))?;
                Err("their table is damaged, or from a later release".into())
            }
        };
        (lease.holder == HOLDER).then(read)
    }

    pub fn to_annotation(&self) -> String {
        let text = serde_json::to_string(self).unwrap_or_default();
        if text.len() > LONGEST && self.handed.is_some() {
            Self { handed: None, ..self.clone() }.to_annotation()
        } else {
            text
        }
    }

    pub fn held_by(&self, identity: &str) -> Buckets {
        self.replicas.get(identity).map_or(Buckets::NONE, |replica| replica.buckets)
    }

    pub fn free(&self) -> Buckets {
        self.replicas.values().fold(Buckets::ALL, |free, replica| free - replica.buckets)
    }

    pub fn remove(&mut self, identity: &str) {
        self.replicas.remove(identity);
        self.leader.take_if(|leader| leader == identity);
    }

    /// How many buckets a replica should hold. The odd ones stay with those who have them, so that a join moves only what the
    /// newcomer takes.
    pub fn share_of(&self, identity: &str) -> usize {
        let mut staying: Vec<_> = self.replicas.iter().filter(|(_, replica)| !replica.leaving).collect();
        let Some(least) = BUCKETS.checked_div(staying.len()) else { return 0 };
        staying.sort_by_key(|(_, replica)| Reverse(replica.buckets.len().min(least + 1)));
        let rank = staying.iter().position(|(other, _)| *other == identity);
        rank.map_or(0, |rank| least + usize::from(rank < BUCKETS % staying.len()))
    }

    pub fn hand_over(&mut self, handed: Handed) {
        self.handed = Some(Handed::join(self.handed.take(), handed)).filter(|it| !it.buckets.is_empty());
    }

    /// Takes the word on these buckets, which is of use only if it covers them all.
    pub fn take_over(&mut self, buckets: Buckets) -> Option<Positions> {
        let handed = self.handed.as_mut()?;
        let watches = (buckets - handed.buckets).is_empty().then(|| handed.watches.clone());
        handed.buckets = handed.buckets - buckets;
        self.handed.take_if(|handed| handed.buckets.is_empty());
        watches
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const FORMAT_1: &str = concat!(
        r#"{"format":1,"buckets":128,"controllers":["site"],"namespaces":"*","#,
        r#""epoch":"a-1","settling":true,"leader":"a","replicas":"#,
        r#"{"a":{"beat":7,"seconds":15,"buckets":"f0"},"b":{"beat":2,"seconds":15,"buckets":"3","leaving":true}},"#,
        r#""handed":{"buckets":"c","watches":{"v1/pods":"1207"}}}"#
    );

    fn read(text: &str, controller: &str) -> Result<Table, String> {
        let lease = json!({"metadata": {"annotations": {"evenkeel.dev/shards": text}}, "spec": {"holderIdentity": "evenkeel-shards"}});
        Table::on(&Lease::parse(&lease), &Terms::new(vec![controller.into()], "*".into())).unwrap()
    }

    #[test]
    fn format_1_is_frozen() {
        let table = read(FORMAT_1, "site").unwrap();
        assert_eq!(Vec::from_iter(table.held_by("a").iter()), [4, 5, 6, 7]);
        assert_eq!((table.share_of("a"), table.share_of("b"), table.free().len()), (128, 0, 122));
        assert_eq!(table.to_annotation(), FORMAT_1);
    }

    #[test]
    fn a_table_on_other_terms_is_refused_with_the_reason() {
        assert_eq!(read(FORMAT_1, "shop").unwrap_err(), r#"they shard ["site"], and this one shards ["shop"]"#);
        let longer = FORMAT_1.replace(":128,", ":256,").replace("f0", &"f".repeat(64));
        assert_eq!(read(&longer, "site").unwrap_err(), "they have 256 buckets, and this one has 128");
        assert!(read(&FORMAT_1.replace(":1,", ":2,"), "site").unwrap_err().contains("format 2"));
        assert!(read(&FORMAT_1.replace("*", "shop"), "site").unwrap_err().contains(r#"the namespaces "shop""#));
        assert!(read("{", "site").unwrap_err().contains("damaged"));
    }
}
