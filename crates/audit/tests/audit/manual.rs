use std::fs;

use crate::audit;

#[test]
fn the_example_fails_and_its_mended_form_passes() {
    assert_eq!(
        ["plant.toml", "plant-fixed.toml"].map(|name| audit(&["check", name]).status),
        [1, 0]
    );
}

/// The commands in `console` blocks are run. Their words have no spaces.
#[test]
fn the_manual_shows_what_the_command_prints() {
    let root = env!("CARGO_MANIFEST_DIR");
    let manual = fs::read_to_string(format!("{root}/../../docs/audit.md")).unwrap();
    for name in ["plant.toml", "plant.acl", "plant-users.toml"] {
        assert!(manual.contains(&fs::read_to_string(format!("{root}/examples/{name}")).unwrap()));
    }
    let blocks = manual.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples: Vec<_> =
        blocks.flat_map(|block| block.split("$ topicroute-audit ").skip(1)).collect();
    assert!(examples.len() > 5);
    for example in examples {
        let (command, shown) = example.split_once('\n').unwrap();
        let run =
            audit(&command.split(' ').map(|word| word.trim_matches('\'')).collect::<Vec<_>>());
        assert_eq!(run.out + &run.err, shown, "{command}");
    }
}
