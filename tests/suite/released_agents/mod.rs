//! Users upgrade the coordinator first, so the agents of each release must work with the newest one.
//!
//! Each folder of `migrations/fixtures/calls` has a release's API, and the calls that its agents made to its own
//! coordinator, with the answers. The test makes the same calls, reads the answers as that release would, and expects
//! the same. To add a release, name its programs and its version:
//! `TEST_PROGRAMS=FOLDER DDLGATE_FREEZE_CALLS=0.2.0 tests/run released_agents`.

mod calls;
mod recording;

use std::{collections::HashMap, env, fs, path::Path};

use ddlgate_tests::*;
use prost_reflect::{DescriptorPool, DynamicMessage, Value};

use self::calls::{Answer, method_at, send};
use crate::{formats::fixtures, raw::Raw};

#[tokio::test]
async fn the_calls_of_each_releases_agents_get_the_answers_that_they_got() {
    let releases = fixtures().join("calls");
    if let Some(version) = env::var_os("DDLGATE_FREEZE_CALLS") {
        recording::freeze(&releases.join(version)).await;
    }
    let releases: Vec<_> = releases.read_dir().unwrap().map(|release| release.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let api = DescriptorPool::decode(&fs::read(release.join("api.binpb")).unwrap()[..]).unwrap();
        for case in ["chain.txt", "changefeed.txt"] {
            replay(&api, &release.join(case)).await;
        }
    }
}

/// A call takes two lines of the file: its path with its request, and its answer.
async fn replay(api: &DescriptorPool, file: &Path) {
    let gate = Gate::start().await;
    let (Raw(channel), text) = (Raw::to(&gate), fs::read_to_string(file).unwrap());
    let lines = Vec::from_iter(text.lines());
    assert!(lines.len() > 20);
    // The epoch that this coordinator gave, by the one that the release's did.
    let mut epochs = HashMap::new();
    for [call, answer] in lines.as_chunks().0 {
        let (path, request) = call.split_once(' ').unwrap();
        let method = method_at(api, path);
        let mut request = DynamicMessage::parse_text_format(method.input(), request).unwrap();
        if let Some(&now) = epoch_in(&request).and_then(|then| epochs.get(&then)) {
            request.set_field_by_name("epoch", Value::U64(now));
        }
        let answered = Answer::of(&method, &send(channel.clone(), path, &request).await.map(|(first, _)| first));
        let [then, mut now] = [*answer, &answered.to_string()].map(|line| Answer::parse(&method, line));
        if let (Answer::Reply(then), Answer::Reply(now)) = (&then, &mut now)
            && let (Some(epoch_then), Some(epoch_now)) = (epoch_in(then), epoch_in(now))
        {
            epochs.insert(epoch_then, epoch_now);
            now.set_field_by_name("epoch", Value::U64(epoch_then));
        }
        assert!(now == then, "in {file:?}, {call}\ngot {then}\nand now gets {now}");
    }
}

fn epoch_in(message: &DynamicMessage) -> Option<u64> {
    message.get_field_by_name("epoch")?.as_u64()
}
