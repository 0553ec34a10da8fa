//! The settings of one day. Each draws only a few sorts of call, fault and foreign write, so that rare meetings of
//! three or four of them come often (Groce et al., "Swarm Testing", ISSTA 2012).

use super::{
    dice::Dice,
    objects::{Place, Resource},
};
use fastrand::Rng;

pub const VALUES: [&str; 2] = ["x", "y"];
pub const COLORS: [&str; 2] = ["red", "blue"];

#[derive(Debug)]
pub struct Plan {
    /// Two replicas under an election, or else one.
    pub is_elected: bool,
    pub controllers: Vec<&'static str>,
    pub has_finalizer: bool,
    pub wakes_by_generation: bool,
    pub workers: usize,
    /// Whether a task on every replica reads too.
    pub has_reader: bool,
    /// Some reads are of views and keys.
    pub reads_parts: bool,
    pub caching: Caching,
    pub units: Vec<&'static str>,
    pub resources: Vec<Resource>,
    pub names: Vec<&'static str>,
    pub calls: Vec<CallSort>,
    pub manners: Vec<Manner>,
    pub meddlings: Vec<Meddling>,
    pub mishaps: Vec<Mishap>,
    /// One request in so many meets a mishap.
    pub mishap_odds: u32,
    pub upsets: Vec<Upset>,
}

/// Of the racks and the ConfigMaps.
#[derive(Debug)]
pub struct Caching {
    pub is_on: bool,
    pub is_selective: bool,
    pub is_metadata_only: bool,
    pub first_list_may_lag: bool,
    pub is_by_namespace: bool,
    pub is_optional: bool,
}

/// Declares an enum without data, and `ALL` of its variants.
macro_rules! choices {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

choices! {
    /// What a reconciler can do, in the order in which many do it.
    CallSort {
        Get,
        List,
        SetStatus,
        Create,
        CreateGenerated,
        Apply,
        Own,
        MergePatch,
        /// A merge patch that replaces the list of a rack, or a strategic patch of a ConfigMap.
        SetSlots,
        RemoveFirstSlot,
        AppendSlot,
        Edit,
        Replace,
        Delete,
        Prune,
        SetStatusField,
        Event,
        Wait,
    }
}

choices! {
    /// How it can do that. A call has each of the day's manners half of the time.
    Manner {
        Latest,
        Any,
        AtLeast,
        Untracked,
        ByColor,
        ByIndex,
        Owned,
        AllNamespaces,
        ManagedFields,
        SkipUndecodable,
        /// A get through `PartialObjectMeta`.
        Metadata,
        OtherManager,
        ByUid,
        Locked,
        DryRun,
        Unforced,
        /// With no stamp, so that an apply can be skipped.
        Steady,
        /// It puts on a finalizer that only another writer takes off.
        Held,
        Adopt,
        CreateOnly,
        AnyManager,
        Foreground,
        Orphan,
        /// The reconciler stops waiting for it.
        Abandoned,
        /// It is joined with the next.
        Concurrent,
        /// Its error does not end the run.
        Forgiven,
    }
}

choices! {
    /// What another writer can do.
    Meddling {
        ResizeUnit,
        LabelUnit,
        StripUnit,
        DeleteUnit,
        Create,
        SetValue,
        PrependSlot,
        Recolor,
        Hide,
        Hold,
        Release,
        Delete,
    }
}

choices! {
    /// What can happen to one request.
    Mishap {
        SlowRequest,
        SlowResponse,
        Refused,
        Silence,
        LostResponse,
        ErrorStatus,
        ErrorAfterLanding,
        GatewayPage,
    }
}

choices! {
    /// What can happen to the watches, the server or a process.
    Upset {
        StallWatches,
        CutWatches,
        MuteWatches,
        /// The watches stall, and then break with their history gone.
        Gap,
        LaggingServer,
        Restart,
        Restore,
        Partition,
        Pause,
        Kill,
        Stop,
    }
}

const READS: &[CallSort] = &[CallSort::Get, CallSort::List];
// What real operators and their users do most is drawn more often.
const USUAL_CALLS: &[CallSort] =
    &[CallSort::Create, CallSort::Apply, CallSort::Own, CallSort::Delete, CallSort::SetStatus];
const USUAL_MANNERS: &[Manner] = &[Manner::Steady, Manner::Held, Manner::Latest, Manner::Locked];
const USUAL_MEDDLINGS: &[Meddling] = &[Meddling::SetValue, Meddling::DeleteUnit, Meddling::Delete, Meddling::Release];

impl Plan {
    pub fn draw(random: &mut Rng) -> Self {
        let (is_elected, is_cached) = (random.one_in(4), !random.one_in(10));
        let mut upsets = random.some(0, 3, Upset::ALL);
        // A restore takes the Lease back too, after which nothing can keep two leaders apart.
        upsets.retain(|upset| !is_elected || *upset != Upset::Restore);
        let breadth = if random.one_in(5) { 3 } else { 1 };
        Self {
            is_elected,
            controllers: if random.one_in(5) { vec!["first", "second"] } else { vec!["first"] },
            has_finalizer: random.bool(),
            wakes_by_generation: random.one_in(4),
            workers: random.usize(1..=3),
            reads_parts: false,
            has_reader: random.one_in(3),
            caching: Caching {
                is_on: is_cached,
                is_selective: is_cached && random.one_in(4),
                is_metadata_only: is_cached && random.one_in(5),
                first_list_may_lag: is_cached && random.one_in(4),
                is_by_namespace: random.one_in(5),
                is_optional: random.one_in(5),
            },
            units: ["u1", "u2", "u3"][..random.pick(&[1, 1, 2, 3])].into(),
            resources: random.pick(&[
                vec![Resource::Racks],
                vec![Resource::ConfigMaps],
                vec![Resource::Racks, Resource::ConfigMaps],
            ]),
            names: ["a", "b", "c"][..random.pick(&[1, 1, 2, 3])].into(),
            calls: [
                random.some(1, 1, READS),
                random.some(0, 3, USUAL_CALLS),
                random.some(1, 3 * breadth, CallSort::ALL),
            ]
            .concat(),
            manners: [random.some(0, 2, USUAL_MANNERS), random.some(0, 4 * breadth, Manner::ALL)].concat(),
            meddlings: [random.some(0, 2, USUAL_MEDDLINGS), random.some(2, 4 * breadth, Meddling::ALL)].concat(),
            mishaps: random.some(0, 2 * breadth, Mishap::ALL),
            mishap_odds: random.pick(&[3, 8, 30]),
            upsets,
        }
    }

    pub fn draw_place(&self, random: &mut Rng) -> Place {
        Place { resource: random.pick(&self.resources), name: random.pick(&self.names).into() }
    }

    pub fn is_cached(&self, resource: Resource) -> bool {
        resource == Resource::Units || self.caching.is_on
    }

    pub fn has_no_faults(&self) -> bool {
        self.mishaps.is_empty() && self.upsets.is_empty()
    }
}
