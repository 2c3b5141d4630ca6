//! The fuzzer's targets without the fuzzer.

use std::{fs, panic::catch_unwind, path::Path};

use ddlgate_fuzz::{TARGETS, Target};
use fastrand::Rng;

const MUTATIONS: usize = 1_000;

#[test]
fn bad_input_is_refused() {
    for target in &TARGETS {
        let (name, seeds) = (target.name, (target.seeds)());
        let counts: Vec<_> = seeds.iter().map(|seed| read(target, seed)).collect();
        let accepted = counts.iter().filter(|count| **count > 0).count();
        assert!(4 * accepted > 3 * seeds.len(), "{name} accepts only {accepted} of its {} seeds", seeds.len());

        let mut random = Rng::with_seed(1);
        let refused = (0..MUTATIONS).filter(|_| {
            let [chosen, donor] = [(); 2].map(|()| random.usize(..seeds.len()));
            read(target, &mutated(seeds[chosen].clone(), &seeds[donor], &mut random)) < counts[chosen]
        });
        let refused = refused.count();
        assert!((1..MUTATIONS).contains(&refused), "{name} refuses {refused} mutations, so they try only one outcome");
    }
    for folder in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("findings")).unwrap() {
        let folder = folder.unwrap();
        let target = Target::named(folder.file_name().to_str().unwrap());
        for finding in fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()) {
            let input = fs::read(&finding).unwrap();
            assert!(catch_unwind(|| (target.read)(&input)).is_ok(), "{} is back", finding.display());
        }
    }
}

fn read(target: &Target, input: &[u8]) -> usize {
    catch_unwind(|| (target.read)(input))
        .unwrap_or_else(|_| panic!("{} fails on \"{}\"", target.name, input.escape_ascii()))
}

fn mutated(mut input: Vec<u8>, donor: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut piece_of = |length: usize| {
        let start = random.usize(..=length);
        start..length.min(start + random.usize(1..20))
    };
    let (piece, donated) = (piece_of(input.len()), piece_of(donor.len()));
    let replacement = match random.u8(..5) {
        0 => Vec::new(),
        1 => donor[donated].to_vec(),
        2 => input[piece.clone()].repeat(random.usize(2..100)),
        3 => vec![[0, 0xFF][random.usize(..2)]; piece.len()],
        _ => [&[random.u8(..)], input[piece.clone()].get(1..).unwrap_or_default()].concat(),
    };
    input.splice(piece, replacement);
    input
}
