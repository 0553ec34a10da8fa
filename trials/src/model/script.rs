//! What one run does.

use super::{
    dice::Dice,
    objects::{Place, Resource},
    plan::{COLORS, CallSort, Manner, Plan, VALUES},
};
use fastrand::Rng;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Script {
    pub steps: Vec<Step>,
    pub ending: Ending,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub sort: CallSort,
    pub place: Place,
    /// Only those that mean something for this sort.
    pub manners: Vec<Manner>,
    pub value: &'static str,
    pub color: &'static str,
    /// How long it waits, or is waited for.
    pub span: Duration,
    pub part: Part,
}

/// How much of each object a read asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Part {
    #[default]
    Whole,
    /// A view of its value.
    Value,
    /// Only that it is there.
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// It asks for another run. A cleanup is pending.
    Again(Duration),
    Failure,
    Terminal,
    Panic,
    /// It outlasts the controller's timeout.
    Hang,
}

impl Script {
    pub fn draw(plan: &Plan, random: &mut Rng) -> Self {
        let mut steps: Vec<_> = (0..random.usize(1..=5)).map(|_| Step::draw(plan, random)).collect();
        if random.bool() {
            steps.sort_by_key(|step| step.sort);
            // And a last look at what it has done.
            steps.extend(steps.first().filter(|step| step.is_read() && random.bool()).cloned());
        }
        let ending = match random.u8(..30) {
            0..3 => Ending::Again(random.span(Duration::from_secs(2))),
            3 => random.pick(&[Ending::Failure, Ending::Terminal, Ending::Panic, Ending::Hang]),
            _ => Ending::Done,
        };
        Self { steps, ending }
    }

    /// Without its writes, so that any number of such runs come to rest.
    pub fn calmed(mut self) -> Self {
        self.steps.retain(Step::is_read);
        Self { ending: Ending::Done, ..self }
    }
}

impl Step {
    pub fn draw(plan: &Plan, random: &mut Rng) -> Self {
        let (sort, place) = (random.pick(&plan.calls), plan.draw_place(random));
        let sort = match sort {
            CallSort::List if !plan.caching.is_on => CallSort::Get,
            CallSort::Own | CallSort::Prune if !plan.caching.is_on => CallSort::Apply,
            CallSort::RemoveFirstSlot | CallSort::AppendSlot if place.resource != Resource::Racks => CallSort::Apply,
            sort => sort,
        };
        let mut manners = plan.manners.clone();
        manners.retain(|manner| suits(*manner, sort, plan) && random.bool());
        let (value, color, span) =
            (random.pick(&VALUES), random.pick(&COLORS), random.span(Duration::from_millis(400)));
        let may_read_a_part =
            plan.reads_parts && !manners.iter().any(|it| [Manner::ManagedFields, Manner::Metadata].contains(it));
        let part = match sort {
            CallSort::Get if may_read_a_part => random.pick(&[Part::Whole, Part::Value]),
            CallSort::List if may_read_a_part => random.pick(&[Part::Whole, Part::Value, Part::Key]),
            _ => Part::Whole,
        };
        Self { sort, place, manners, value, color, span, part }
    }

    pub fn is(&self, manner: Manner) -> bool {
        self.manners.contains(&manner)
    }

    pub fn is_read(&self) -> bool {
        matches!(self.sort, CallSort::Get | CallSort::List)
    }

    pub fn sets_status(&self) -> bool {
        matches!(self.sort, CallSort::SetStatus | CallSort::SetStatusField)
    }

    /// Whether it may change the object at its own place.
    pub fn writes_its_place(&self) -> bool {
        let goes_elsewhere = matches!(self.sort, CallSort::Event | CallSort::Wait) || self.sets_status();
        !self.is_read() && !goes_elsewhere && !self.is(Manner::DryRun)
    }

    /// The one freshness that it asks for, if any.
    pub fn freshness(&self) -> Option<Manner> {
        [Manner::Latest, Manner::Any, Manner::AtLeast].into_iter().find(|manner| self.is(*manner))
    }
}

fn suits(manner: Manner, sort: CallSort, plan: &Plan) -> bool {
    use CallSort::*;
    let is_patch = matches!(sort, MergePatch | SetSlots | RemoveFirstSlot | AppendSlot);
    match manner {
        Manner::Latest | Manner::Any | Manner::AtLeast | Manner::Untracked => matches!(sort, Get | List),
        Manner::ByColor | Manner::Owned | Manner::AllNamespaces | Manner::SkipUndecodable => sort == List,
        Manner::ManagedFields => matches!(sort, Get | List),
        Manner::Metadata => sort == Get,
        Manner::OtherManager => is_patch || sort == Apply,
        Manner::ByIndex => sort == List && !plan.caching.is_metadata_only,
        Manner::Locked => is_patch || matches!(sort, Apply | Own),
        Manner::DryRun => !matches!(sort, Get | List | Event | Wait),
        Manner::Unforced => sort == Apply,
        Manner::Steady => matches!(sort, Apply | Own),
        Manner::Held => matches!(sort, Create | CreateGenerated | Apply | Own),
        Manner::Adopt | Manner::CreateOnly => sort == Own,
        Manner::AnyManager => sort == Prune,
        Manner::Foreground | Manner::Orphan | Manner::ByUid => sort == Delete,
        Manner::Abandoned | Manner::Concurrent | Manner::Forgiven => true,
    }
}
