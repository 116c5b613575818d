use cordon_domain::{Gap, GapReason, MAX_LISTED, add_gap};
use strum::VariantArray;

#[test]
fn a_full_list_of_gaps_still_takes_each_new_reason() {
    let mut gaps = Vec::new();
    for reason in GapReason::VARIANTS {
        for member in (0..2 * MAX_LISTED).flat_map(|member| [member; 2]) {
            add_gap(&mut gaps, Gap { reason: *reason, message: format!("member {member}") });
        }
    }
    let counts = Vec::from_iter(
        GapReason::VARIANTS
            .iter()
            .map(|reason| gaps.iter().filter(|gap| gap.reason == *reason).count()),
    );
    assert_eq!(counts, [MAX_LISTED - 4, 1, 1, 1, 1]);
    assert_eq!(gaps[1].message, "member 1");
}
