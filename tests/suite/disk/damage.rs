//! A file that is cut short or has wrong bytes is refused, unless the damage has hit nothing that counts.

use std::{env, fs, path::PathBuf};

use ddlgate_tests::*;

use super::ledger::Ledger;
use crate::raw::Raw;

#[tokio::test]
async fn damage_is_refused() {
    let rounds = env::var("DAMAGE_ROUNDS").map_or(2, |text| text.parse().unwrap());
    let mut gate = Gate::start().await;
    let ledger = Ledger::create(&gate.client).await;
    // The second run leaves commits that only the journal has.
    for _ in 0..2 {
        gate.restart().await;
        ledger.write(&Raw::to(&gate), 200, 1).await;
        ledger.verify(&gate).await;
    }
    gate.server.kill();
    let paths = fs::read_dir(gate.data_dir()).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut sound: Vec<(PathBuf, Vec<u8>)> = paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    sound.sort();
    let put_back = |gate: &mut Gate| {
        gate.server.kill();
        fs::remove_dir_all(gate.data_dir()).unwrap();
        fs::create_dir(gate.data_dir()).unwrap();
        sound.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    };

    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    // Much of these files is zeros that nothing reads, and a journal that has not had its turn holds nothing else.
    let written: Vec<_> = sound.iter().filter(|(_, bytes)| bytes.iter().any(|byte| *byte != 0)).collect();
    for (round, (path, bytes)) in (0..rounds).flat_map(|round| written.iter().map(move |file| (round, file))) {
        let at = std::iter::repeat_with(|| random.usize(..bytes.len())).find(|at| bytes[*at] != 0).unwrap();
        let mut damaged = bytes.clone();
        match round % 3 {
            0 => damaged[at] ^= 1 << random.u8(..8),
            1 => damaged.truncate(at),
            _ => damaged[at..].iter_mut().take(4_096).for_each(|byte| *byte = 0),
        }
        put_back(&mut gate);
        fs::write(path, damaged).unwrap();
        println!("{path:?}, round {round}, byte {at}");
        gate.server = gate.spawn_server();
        until("its end or its start", async || !gate.server.is_running() || gate.server.log().contains("listening"))
            .await;
        if gate.server.log().contains("listening") {
            ledger.verify(&gate).await;
        } else {
            assert_eq!(gate.server.exit_status().await.code(), Some(1));
            assert_contains(&gate.server.log(), &["the data directory", "restore a backup"]);
            refused += 1;
        }
    }
    put_back(&mut gate);
    gate.restart().await;
    ledger.verify(&gate).await;
    println!("{refused} of {} were refused, and the others held all that was acknowledged", rounds * written.len());
    assert!(refused >= rounds);
}
