//! One program for all targets, so that it is linked once. `FUZZ_TARGET` chooses, and `FUZZ_CORPUS` gets the seeds.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use ddlgate_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| Target::named(&env::var("FUZZ_TARGET").expect("FUZZ_TARGET")));

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.read)(input);
});
