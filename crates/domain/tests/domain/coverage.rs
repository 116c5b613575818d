//! The table of parts and checks, and what a result keeps of it.

use cordon_domain::*;
use strum::VariantArray;

use crate::verdicts::result;

#[test]
fn a_full_list_of_gaps_still_takes_each_new_reason() {
    let mut table = CoverageTable::default();
    for reason in GapReason::VARIANTS {
        for member in (0..2 * MAX_LISTED).flat_map(|member| [member; 2]) {
            table.add_gap(member, Gap { reason: *reason, message: format!("member {member}") });
        }
    }
    let count = |reason: &GapReason| table.gaps.iter().filter(|gap| gap.reason == *reason).count();
    assert_eq!(Vec::from_iter(GapReason::VARIANTS.iter().map(count)), [MAX_LISTED - 4, 1, 1, 1, 1]);
    assert_eq!(table.gaps[1].message, "member 1");
}

/// A file with 1,000 folders of two members each, all of them read.
fn read_in_full() -> (Vec<Part>, CoverageTable) {
    let parent = |index: usize| {
        (index > 0).then(|| if index % 3 == 1 { 0 } else { index - (index + 2) % 3 })
    };
    let parts =
        Vec::from_iter((0..3001).map(|index| Part { parent: parent(index), ..Part::default() }));
    let mut table = CoverageTable::default();
    (0..parts.len()).for_each(|index| table.mark(index, Reading::Read));
    (parts, table)
}

#[test]
fn late_parts_with_a_finding_or_a_gap_are_listed_with_their_containers_up_to_a_bound() {
    let (parts, mut table) = read_in_full();
    let listed = |table: &CoverageTable| {
        Vec::from_iter(table.summary(&Vec::from_iter(&parts)).listed.iter().map(|row| row.index))
    };
    let gap = |index| Gap { reason: GapReason::Encrypted, message: format!("{index}") };
    table.note_finding(3000);
    table.add_gap(2000, gap(2000));
    assert_eq!(listed(&table), Vec::from_iter((0..100).chain([1999, 2000, 2998, 3000])));
    (0..1000).for_each(|index| table.mark(index, Reading::NotChecked));
    assert!(listed(&table).contains(&2000));
    (0..3000).for_each(|index| table.add_gap(index, gap(index)));
    assert_eq!((listed(&table).len(), listed(&table).last()), (500, Some(&3000)));
}

#[test]
fn no_waiver_makes_a_file_clean_if_a_check_passed_over_one_part() {
    let (parts, mut table) = read_in_full();
    let verdict = |table: &CoverageTable| {
        let parts = table.summary(&Vec::from_iter(&parts));
        let result = EngineResult { parts, ..result(EngineKind::VIRUS, false, None) };
        let track = Track::Done {
            result,
            findings: Vec::new(),
            unlisted_findings: 0,
            cached: false,
            at: Timestamp(0),
        };
        let rules = Rules { unreadable: UnreadablePolicy::Allow, ..Rules::default() };
        rules.decide(&PerEngine::from_iter([(EngineKind::VIRUS, track)]))
    };
    assert_eq!(verdict(&table), Some(Verdict::Clean));
    table.mark(2500, Reading::NotChecked);
    assert_eq!(verdict(&table), Some(Verdict::Failed));
}
