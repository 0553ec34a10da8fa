use super::{Journal, Look, Sight};
use crate::{
    model::{Address, ClusterId, Shape},
    testing::{
        fixtures::{Sample, kind},
        seeds::for_each_seed,
    },
};
use std::sync::Arc;

fn address(name: &str) -> Address {
    Address::new(ClusterId(0), &kind(), &name.into())
}

fn knowledge(journal: &Journal, address: &Address) -> String {
    let sight = match journal.sight(address) {
        Sight::Nothing => None,
        Sight::Absence => Some(None),
        Sight::Object(record) => Some(Some(record)),
    };
    format!("{sight:?} {:?} {:?}", journal.body_seen(address), journal.believed(address))
}

#[test]
fn a_long_list_leaves_the_same_knowledge_as_reading_its_objects_one_by_one() {
    for_each_seed(30, |mut random| {
        let [whole, singly] = [(); 2].map(|()| Journal::new(address("100")));
        for version in 1..60 {
            let look = [Look::At(Shape::Whole), Look::At(Shape::Metadata), Look::Glimpse(None), Look::Glimpse(Some(1))]
                [random.usize(..4)];
            let one = random.u8(100..104).to_string();
            let record = random.bool().then(|| Sample::new(&one, 1, version).record());
            match random.u8(..5) {
                0 => [&whole, &singly].iter().for_each(|it| it.look(address(&one), record.as_ref(), look)),
                1 => [&whole, &singly].iter().for_each(|it| it.wrote(address(&one), &kind(), None, record.as_ref())),
                2 => assert_eq!(knowledge(&whole, &address(&one)), knowledge(&singly, &address(&one))),
                _ => {
                    let records = (random.u8(100..104)..170).map(|n| Sample::new(&n.to_string(), 1, version).record());
                    let records = Arc::new(Vec::from_iter(records));
                    whole.look_at_all(&kind(), ClusterId(0), &records, look);
                    records.iter().for_each(|record| singly.look(address(record.key.name()), Some(record), look));
                }
            }
        }
    });
}
