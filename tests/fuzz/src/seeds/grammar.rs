//! Draws statements from the grammar of the differential test. With no server to ask for names, it takes a few fixed
//! ones, which often fit.

use std::collections::HashMap;

use fastrand::Rng;

/// By name, the alternatives of each rule, each as often as its weight says.
pub struct Grammar<'a>(HashMap<&'a str, Vec<&'a str>>);

impl<'a> Grammar<'a> {
    /// The rules of all dialects are put together.
    pub fn parse(text: &'a str) -> Self {
        let (mut rules, mut name) = (HashMap::<_, Vec<_>>::new(), "");
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
            match line.strip_prefix("  ").map(|line| line.split_once(' ').unwrap_or((line, ""))) {
                Some((weight, text)) => rules.entry(name).or_default().extend(vec![text; weight.parse().expect(line)]),
                None => name = line.split([':', '@']).next().unwrap_or_default(),
            }
        }
        Self(rules)
    }

    pub fn draw(&self, rule: &str, random: &mut Rng) -> String {
        let choices: &[&str] = match (self.0.get(rule), rule) {
            (Some(alternatives), _) => alternatives,
            (None, "database") => &["app"],
            (None, "table" | "new_table" | "same_table") => &["t"],
            (None, "any_table" | "other" | "same_other") => &["t", "u"],
            (None, "parent") => &["t (a)", "u (a)"],
            (None, _) => &["a", "b", "c", "d", "f", "id"],
        };
        self.expand(choices[random.usize(..choices.len())], random)
    }

    fn expand(&self, template: &str, random: &mut Rng) -> String {
        let mut text = template.to_owned();
        // The last brace to open has no other within it.
        while let Some(open) = text.rfind('{') {
            let close = open + text[open..].find('}').expect(template);
            let choices: Vec<_> = text[open + 1..close].split('|').collect();
            // The mark ends the name of a rule that the choice ends with.
            let choice = format!("\0{}\0", choices[random.usize(..choices.len())]);
            text.replace_range(open..=close, &choice);
        }
        let mut parts = text.split('$');
        let mut expanded = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let end = part.find(|letter: char| !letter.is_ascii_lowercase() && letter != '_').unwrap_or(part.len());
            expanded.extend([&self.draw(&part[..end], random), &part[end..]]);
        }
        expanded.replace('\0', "")
    }
}
