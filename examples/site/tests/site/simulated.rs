//! The tests of a Site, on a simulated cluster.

use crate::sites;
use evenkeel_test::simulate;

macro_rules! simulated {
    ($($name:ident,)*) => {$(
        #[test]
        fn $name() {
            simulate(async |cluster| {
                let account = cluster.install_from(site_operator::operator()).await.unwrap();
                sites::$name(cluster, &account).await;
            });
        }
    )*};
}

simulated! {
    a_site_waits_for_its_content_becomes_ready_and_follows_edits,
    a_new_site_whose_content_exists_costs_one_run_and_three_writes,
    a_thousand_changes_to_unrelated_config_maps_cause_no_run_and_no_write,
    with_the_watches_held_a_run_reads_its_own_writes_and_makes_no_child_twice,
    a_restart_over_two_hundred_settled_sites_sends_no_write,
    a_second_run_writes_nothing,
    it_ends_the_same_under_every_sort_of_fault,
    an_idle_day_costs_two_runs_and_no_write,
}
