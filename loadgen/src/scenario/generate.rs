//! From a recipe, a scale and a seed to a workload.

use ahash::AHashSet;
use fastrand::Rng;
use topicroute::{SubscriptionFilter, TopicError, TopicName};
use topicroute_cli::document::InputError;
use topicroute_cli::text::quoted;

use super::file::Distribution;
use super::parts::Choice;
use super::recipe::{Recipe, Topics};
use super::scale::Scale;
use super::template::Template;
use crate::workload::{Lines, SubscriberClass, Workload};

/// Draws for each of the topics that Zipf's law chooses among, since some come up twice.
const TRIES: u64 = 4;

struct Generator<'a> {
    recipe: &'a Recipe,
    scale: Scale,
    choice: Choice,
    rng: Rng,
    text: String,
}

impl Recipe {
    pub(crate) fn generate(&self, scale: Scale, seed: u64) -> Result<Workload, InputError> {
        for class in &self.devices {
            let (count, logins) = (class.count(&self.parts, scale), class.logins.len() as u64);
            if (1..count).contains(&logins) {
                let cause = format!(
                    "{} has {count} devices, and its file has only {logins} logins",
                    quoted(&class.name)
                );
                return Err(self.document.error_at(class.offset, cause));
            }
        }
        let (choice, rng) = (Choice::new(&self.parts, scale, seed), Rng::with_seed(seed));
        let mut generator = Generator { recipe: self, scale, choice, rng, text: String::new() };
        let mut workload = Workload::default();
        generator.subscribe(&mut workload)?;
        generator.each_topic(&self.retained, |topic, _| workload.retained.push(topic))?;
        let has_sizes = self.topics.iter().any(|topics| topics.payload_size > 0);
        let mut push = |topic: &str, size| {
            workload.topics.push(topic);
            workload.payload_sizes.extend(has_sizes.then_some(size));
        };
        match self.traffic.distribution {
            _ if self.topics.is_empty() => {}
            Distribution::InTurn => generator.each_topic(&self.topics, push)?,
            Distribution::Uniform => generator.draw_topics(self.draws(scale), |topic, size| {
                push(topic, size);
                true
            })?,
            Distribution::Zipf => generator.zipf(push)?,
        }
        Ok(workload)
    }
}

impl Generator<'_> {
    fn subscribe(&mut self, workload: &mut Workload) -> Result<(), InputError> {
        let mut next = 0;
        for subscribers in &self.recipe.subscribers {
            let (first, first_filter) = (next, workload.filters.len());
            for number in 0..subscribers.count(&self.recipe.parts, self.scale) {
                match subscribers.count {
                    Some(_) => self.choice.draw(&subscribers.space, &mut self.rng),
                    None => self.choice.set(&subscribers.space, number),
                }
                for filter in &subscribers.filters {
                    let is_wild = || subscribers.plus > 0.0 && self.rng.f64() < subscribers.plus;
                    filter.write(&self.choice, is_wild, &mut self.text);
                    SubscriptionFilter::new(&self.text)
                        .map_err(|cause| self.invalid(filter, "filter", cause))?;
                    workload.subscribe(next, &self.text);
                }
                next += 1;
            }
            workload.classes.push(SubscriberClass {
                name: subscribers.name.clone(),
                subscribers: first..next,
                subscriptions: first_filter..workload.filters.len(),
                behavior: subscribers.behavior,
                is_idle: subscribers.is_idle,
            });
        }
        Ok(())
    }

    /// Visits each with its payload size.
    fn each_topic(
        &mut self,
        all: &[Topics],
        mut visit: impl FnMut(&str, u32),
    ) -> Result<(), InputError> {
        for topics in all {
            for number in 0..topics.space.size(&self.recipe.parts, self.scale) {
                self.choice.set(&topics.space, number);
                visit(self.topic(&topics.template)?, topics.payload_size);
            }
        }
        Ok(())
    }

    /// Draws this many topics by their templates' weights, or until `visit` wants no more.
    fn draw_topics(
        &mut self,
        count: u64,
        mut visit: impl FnMut(&str, u32) -> bool,
    ) -> Result<(), InputError> {
        let weights = Weights::new(self.recipe.topics.iter().map(|topics| topics.weight));
        for _ in 0..count {
            let topics = &self.recipe.topics[weights.draw(&mut self.rng)];
            self.choice.draw(&topics.space, &mut self.rng);
            if !visit(self.topic(&topics.template)?, topics.payload_size) {
                break;
            }
        }
        Ok(())
    }

    /// Topics rank in the order in which they first come up.
    fn zipf(&mut self, mut visit: impl FnMut(&str, u32)) -> Result<(), InputError> {
        let (recipe, distinct) = (self.recipe, self.recipe.distinct(self.scale));
        let (mut ranked, mut sizes, mut known) = (Lines::default(), Vec::new(), AHashSet::new());
        let mut rank = |topic: &str, size| {
            if known.insert(crate::mix::mix_text(topic)) {
                ranked.push(topic);
                sizes.push(size);
            }
            (known.len() as u64) < distinct
        };
        self.draw_topics(distinct * TRIES, &mut rank)?;
        if distinct == recipe.combinations(self.scale) {
            self.each_topic(&recipe.topics, |topic, size| _ = rank(topic, size))?;
        }
        let exponent = recipe.traffic.exponent.map_or(1.0, |exponent| exponent.0);
        let weights = Weights::new((1..=ranked.len()).map(|rank| (rank as f64).powf(-exponent)));
        for _ in 0..recipe.draws(self.scale) {
            let rank = weights.draw(&mut self.rng);
            visit(ranked.get(rank), sizes[rank]);
        }
        Ok(())
    }

    fn topic(&mut self, template: &Template) -> Result<&str, InputError> {
        template.write(&self.choice, || false, &mut self.text);
        TopicName::new(&self.text).map_err(|cause| self.invalid(template, "topic name", cause))?;
        Ok(&self.text)
    }

    fn invalid(&self, template: &Template, what: &str, cause: TopicError) -> InputError {
        let cause =
            format!("this gives {}, which is not a valid {what}: {cause}", quoted(&self.text));
        template.error(&self.recipe.document, cause)
    }
}

/// The sum of the weights up to each choice.
struct Weights(Vec<f64>);

impl Weights {
    fn new(weights: impl Iterator<Item = f64>) -> Self {
        let mut sum = 0.0;
        Self(Vec::from_iter(weights.map(|weight| {
            sum += weight;
            sum
        })))
    }

    fn draw(&self, rng: &mut Rng) -> usize {
        let draw = rng.f64() * self.0[self.0.len() - 1];
        self.0.partition_point(|&sum| sum < draw)
    }
}
