//! `ddlgate explain`. It uses only dry runs, so it takes nothing from a consumer.

mod causes;
mod trace;

use ddlgate_client::{Client, ConsumerName, Key, Verdict};
use ddlgate_sql::mask_passwords;
use serde_json::{Value, json};

use self::trace::Step;
use crate::{
    Result, conditions, keys,
    output::{Report, preview, short_name},
    positions::Positions,
};

/// Whatever holds a tier holds its oldest keys.
const OLDEST_KEYS: usize = 3;
/// Of a longer chain, people see the two ends.
const STEPS_AT_EACH_END: usize = 12;
const DEEPEST_INDENT: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// The tier's feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The tier to explain
    #[arg(long, env = "DDLGATE_TIER")]
    tier: String,
    /// Ask as this consumer [default: as each]
    #[arg(long)]
    consumer: Option<String>,
    #[arg(help = format!("The key to explain: {} [default: the tier's oldest pending keys]", keys::FORMS))]
    key: Vec<String>,
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let status = client.status(&args.feed).await?;
    let Some(tier) = status.tiers.iter().find(|tier| tier.tier == args.tier) else {
        return Err(
            format!("feed {:?} has no tier {:?}; `ddlgate status` lists its tiers", args.feed, args.tier).into()
        );
    };
    let key = match keys::words(&args.key).as_slice() {
        [] => None,
        words => Some(keys::find(client, &args.feed, words).await?),
    };

    let all_consumers = || tier.consumers.iter().map(|consumer| consumer.consumer.clone()).collect();
    let mut questions = Vec::new();
    for consumer in args.consumer.map_or_else(all_consumers, |consumer| vec![consumer]) {
        let name = ConsumerName::new(&args.feed, &args.tier).named(consumer);
        let keys = match &key {
            Some(key) => vec![key.clone()],
            None => client.pending_keys(&name, OLDEST_KEYS).await?,
        };
        questions.extend(keys.into_iter().map(|key| (name.clone(), key)));
    }
    let mut steps = trace::follow(client, questions).await?;
    // Rows belong to one consumer, and are news to the others.
    let is_foreign = |step: &Step| matches!(step.decision.key, Key::Rows(_)) && step.decision.verdict == Verdict::Stale;
    if !steps.iter().all(is_foreign) {
        steps.retain(|step| !is_foreign(step));
    }

    let positions = Positions::of(&status);
    let mut listed = conditions::fetch(client, &args.feed, None).await?;
    if listed.truncated {
        listed = conditions::fetch(client, &args.feed, Some(&args.tier)).await?;
    }
    let context = causes::Context { feed: &args.feed, status: &status, tier, positions: &positions, listed: &listed };
    let causes = context.root_causes(&steps, key.is_none());

    let (checkpoint, stable) = (positions.show(tier.checkpoint, ""), positions.show(status.stable_watermark, ""));
    let mut lines = vec![format!("Tier {} is at {checkpoint}; the stable watermark is {stable}.", tier.tier)];
    lines.extend(step_lines(&steps, tier.consumers.len() > 1));
    lines.extend([String::new(), if causes.len() == 1 { "Root cause:" } else { "Root causes:" }.into()]);
    for cause in &causes {
        lines
            .extend(cause.lines().enumerate().map(|(n, line)| format!("{}{line}", if n == 0 { "  " } else { "    " })));
    }
    let json = json!({
        "feed": args.feed,
        "tier": tier.tier,
        "checkpoint": tier.checkpoint.to_string(),
        "stable_watermark": status.stable_watermark.to_string(),
        "steps": Value::from_iter(steps.iter().map(step_json)),
        "conditions": Value::from_iter(context.conditions().into_iter().map(conditions::to_json)),
        "root_causes": causes,
    });
    Ok(Report { lines, json })
}

fn step_lines(steps: &[Step], name_consumers: bool) -> Vec<String> {
    let hidden = STEPS_AT_EACH_END..steps.len().saturating_sub(STEPS_AT_EACH_END);
    let mut lines = Vec::new();
    for (n, Step { depth, consumer, decision }) in steps.iter().enumerate() {
        if hidden.contains(&n) {
            lines.extend((n == hidden.start).then(|| format!("… {} more steps; --json has them all", hidden.len())));
            continue;
        }
        let indent = "  ".repeat(*depth.min(&DEEPEST_INDENT));
        let mut line = format!("{indent}{}", keys::show(&decision.key));
        if let Some(statement) = &decision.statement {
            let own_form = Some(&statement.source_position).filter(|text| !text.is_empty());
            line += &format!(
                " ({}{})",
                own_form.map_or(String::new(), |text| format!("{text}: ")),
                preview(&mask_passwords(&statement.sql))
            );
        }
        if name_consumers {
            line += &format!(", for {consumer}");
        }
        lines.extend((*depth == 0).then(String::new));
        lines.push(format!("{line}: {}", short_name(decision.verdict.as_str_name())));
        let blockers = decision.blockers.iter();
        lines
            .extend(blockers.map(|one| format!("{indent}- {}: {}", short_name(one.reason.as_str_name()), one.message)));
    }
    lines
}

fn step_json(Step { depth, consumer, decision }: &Step) -> Value {
    let blockers = decision.blockers.iter().map(|blocker| {
        json!({
            "reason": short_name(blocker.reason.as_str_name()),
            "agent": blocker.agent,
            "key": blocker.key.as_ref().map(keys::show),
            "message": blocker.message,
        })
    });
    json!({
        "depth": depth,
        "consumer": consumer,
        "key": keys::show(&decision.key),
        "sql": decision.statement.as_ref().map(|statement| mask_passwords(&statement.sql)),
        "verdict": short_name(decision.verdict.as_str_name()),
        "blockers": Value::from_iter(blockers),
    })
}
