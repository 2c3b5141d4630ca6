//! Follows blockers from key to key.

use std::collections::HashSet;

use ddlgate_client::{Client, ConsumerName, Decision, Key};

use crate::Result;

pub struct Step {
    /// How many blockers lie between it and the question.
    pub depth: usize,
    pub consumer: String,
    pub decision: Decision,
}

/// Depth first, and each key once for each consumer. A key that someone owns is asked about as that owner.
pub async fn follow(client: &Client, questions: Vec<(ConsumerName, Key)>) -> Result<Vec<Step>> {
    let mut open: Vec<_> = questions.into_iter().rev().map(|(name, key)| (0, name, key)).collect();
    let (mut asked, mut steps) = (HashSet::new(), Vec::new());
    while let Some((depth, name, key)) = open.pop() {
        if !asked.insert((name.consumer.clone(), key.clone())) {
            continue;
        }
        for decision in client.preview(&name, &[key], 0).await? {
            for blocker in decision.blockers.iter().rev() {
                let consumer = blocker.agent.as_ref().unwrap_or(&name.consumer);
                open.extend(blocker.key.clone().map(|key| (depth + 1, name.clone().named(consumer), key)));
            }
            steps.push(Step { depth, consumer: name.consumer.clone(), decision });
        }
    }
    Ok(steps)
}
