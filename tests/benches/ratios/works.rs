//! The works that move rows. Each runs on its workload and on a tenth of it, which also shows how its cost grows.

use crate::{
    apply,
    contest::Outcome,
    copy, producer, publish,
    storage::{self, Files},
    tail, topics,
    workload::{Kinds, Plan},
};

/// At ten times the size, nothing may cost more than so many times as much.
const MOST_GROWTH: f64 = 15.0;

const LARGE: Plan = Plan {
    tables: 4,
    seeded_rows: 50_000,
    is_wide: false,
    transactions: 200,
    rows: 1_000,
    kinds: Kinds::Mixed,
    transactions_per_ddl: None,
};
const SMALL: Plan = Plan { transactions: 20_000, rows: 1, ..LARGE };
const LONG: Plan = Plan { transactions: 100_000, ..SMALL };
const APART: Plan = Plan { kinds: Kinds::MixedApart, ..LARGE };
const WIDE: Plan = Plan { is_wide: true, seeded_rows: 10_000, rows: 200, ..LARGE };
const TABLES: Plan = Plan { tables: 2_000, seeded_rows: 40, transactions: 8_000, rows: 10, ..LARGE };
const INSERTS: Plan = Plan { tables: 1, seeded_rows: 0, transactions: 400, kinds: Kinds::Inserts, ..LARGE };
const DDLS: Plan = Plan { tables: 20, seeded_rows: 400, rows: 10, transactions_per_ddl: Some(1), ..INSERTS };

pub const WORKS: [Work; 26] = [
    Work::new("tail_small", Feature::Tail, LONG),
    Work::new("tail_large", Feature::Tail, Plan { transactions: 400, ..LARGE }),
    Work::new("tail_wide", Feature::Tail, Plan { transactions: 400, ..WIDE }),
    Work::new("tail_tables", Feature::Tail, Plan { transactions: 40_000, ..TABLES }),
    Work::new(
        "producer_small",
        Feature::Producer,
        Plan { seeded_rows: 100, transactions_per_ddl: Some(2_000), ..LONG },
    ),
    Work::new("apply_small", Feature::Apply, SMALL),
    Work::new("apply_large", Feature::Apply, LARGE),
    Work::new("apply_apart", Feature::Apply, APART),
    Work::new("apply_wide", Feature::Apply, WIDE),
    Work::new("apply_tables", Feature::Apply, TABLES),
    Work::new("copy_narrow", Feature::Copy, Plan { seeded_rows: 200_000, ..LARGE }),
    Work::new("copy_wide", Feature::Copy, Plan { seeded_rows: 40_000, ..WIDE }),
    Work::new("copy_tables", Feature::Copy, TABLES),
    Work::new("topics_narrow", Feature::Topics, Plan { seeded_rows: 25_000, transactions: 2_500, rows: 100, ..LARGE }),
    Work::new("topics_wide", Feature::Topics, Plan { seeded_rows: 5_000, ..WIDE }),
    Work::new("publish_small", Feature::Publish, Plan { transactions: 50_000, ..SMALL }),
    Work::new("publish_large", Feature::Publish, LARGE),
    Work::new("publish_wide", Feature::Publish, WIDE),
    Work::new("storage_inserts", Feature::Storage(Files::Csv), INSERTS),
    Work::new("storage_unstamped", Feature::Storage(Files::CsvWithoutCommitTs), INSERTS),
    Work::new("storage_canal", Feature::Storage(Files::CanalJson), INSERTS),
    Work::new("storage_mix", Feature::Storage(Files::Csv), LARGE),
    Work::new("storage_wide", Feature::Storage(Files::Csv), WIDE),
    Work::new("storage_tables", Feature::Storage(Files::Csv), TABLES),
    Work::new("storage_ddls", Feature::Storage(Files::Csv), DDLS),
    Work::new("storage_ddls_in_line", Feature::Storage(Files::Csv), Plan { tables: 1, ..DDLS }),
];

#[derive(Clone, Copy)]
pub struct Work {
    /// It begins with the name of its part.
    pub name: &'static str,
    feature: Feature,
    plan: Plan,
}

#[derive(Clone, Copy)]
enum Feature {
    Tail,
    Producer,
    Apply,
    Copy,
    Topics,
    Publish,
    Storage(Files),
}

impl Work {
    const fn new(name: &'static str, feature: Feature, plan: Plan) -> Self {
        Self { name, feature, plan }
    }

    /// Gives the ratios by name. That of the growth is 1 or more if neither time nor memory grows too fast.
    pub async fn compare(&self) -> Vec<(String, f64)> {
        let (tenths, wholes) = (self.run(self.plan.tenth()).await, self.run(self.plan).await);
        let mut ratios = Vec::new();
        for (tenth, whole) in tenths.iter().zip(&wholes) {
            let name = format!("{}{}", self.name, whole.variant);
            let growth = (whole.own.seconds / tenth.own.seconds).max(whole.own.peak_mib / tenth.own.peak_mib);
            ratios.push((name.clone(), whole.peer.seconds / whole.own.seconds));
            ratios.push((format!("{name}_tenth"), tenth.peer.seconds / tenth.own.seconds));
            ratios.push((format!("{name}_growth"), MOST_GROWTH / growth));
            if let Feature::Topics = self.feature {
                ratios.push((format!("{name}_memory"), whole.peer.peak_mib / whole.own.peak_mib));
            }
        }
        ratios
    }

    async fn run(&self, plan: Plan) -> Vec<Outcome> {
        println!("\n{}: {plan}", self.name);
        match self.feature {
            Feature::Tail => vec![tail::compare(plan).await],
            Feature::Producer => vec![producer::compare(plan).await],
            Feature::Apply => apply::compare(plan).await,
            Feature::Copy => vec![copy::compare(plan).await],
            Feature::Topics => vec![topics::compare(plan).await],
            Feature::Publish => vec![publish::compare(plan).await],
            Feature::Storage(files) => vec![storage::compare(plan, files).await],
        }
    }
}
