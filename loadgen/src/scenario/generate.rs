//! From a recipe, a scale and a seed to a workload.

use ahash::AHashSet;
use fastrand::Rng;
use topicroute::{SubscriptionFilter, TopicError, TopicName};
use topicroute_cli::document::InputError;
use topicroute_cli::text::quoted;

use super::file::Distribution;
use super::parts::Choice;
use super::recipe::{Recipe, Topics};
use super::template::Template;
use crate::Workload;
use crate::workload::Lines;

/// Draws for each of the topics that Zipf's law chooses among, since some come up twice.
const TRIES: u64 = 4;

struct Generator<'a> {
    recipe: &'a Recipe,
    scale: f64,
    choice: Choice<'a>,
    rng: Rng,
    text: String,
}

impl Recipe {
    pub(crate) fn generate(&self, scale: f64, seed: u64) -> Result<Workload, InputError> {
        let (choice, rng) = (Choice::new(&self.parts, scale, seed), Rng::with_seed(seed));
        let mut generator = Generator { recipe: self, scale, choice, rng, text: String::new() };
        let mut workload = Workload::default();
        generator.subscribe(&mut workload)?;
        generator.each_topic(&self.retained, |topic| workload.retained.push(topic))?;
        let topics = &mut workload.topics;
        match self.traffic.distribution {
            Distribution::InTurn => {
                generator.each_topic(&self.topics, |topic| topics.push(topic))?
            }
            Distribution::Uniform => generator.draw_topics(self.draws(scale), |topic| {
                topics.push(topic);
                true
            })?,
            Distribution::Zipf => generator.zipf(topics)?,
        }
        Ok(workload)
    }
}

impl Generator<'_> {
    fn subscribe(&mut self, workload: &mut Workload) -> Result<(), InputError> {
        let mut next = 0;
        for subscribers in &self.recipe.subscribers {
            let first = next;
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
            workload.habits.push((first..next, subscribers.habit));
        }
        Ok(())
    }

    fn each_topic(
        &mut self,
        all: &[Topics],
        mut visit: impl FnMut(&str),
    ) -> Result<(), InputError> {
        for topics in all {
            for number in 0..topics.space.size(&self.recipe.parts, self.scale) {
                self.choice.set(&topics.space, number);
                visit(self.topic(&topics.template)?);
            }
        }
        Ok(())
    }

    /// Draws this many topics by their templates' weights, or until `visit` wants no more.
    fn draw_topics(
        &mut self,
        count: u64,
        mut visit: impl FnMut(&str) -> bool,
    ) -> Result<(), InputError> {
        let weights = Weights::new(self.recipe.topics.iter().map(|topics| topics.weight));
        for _ in 0..count {
            let topics = &self.recipe.topics[weights.draw(&mut self.rng)];
            self.choice.draw(&topics.space, &mut self.rng);
            if !visit(self.topic(&topics.template)?) {
                break;
            }
        }
        Ok(())
    }

    /// Topics rank in the order in which they first come up.
    fn zipf(&mut self, topics: &mut Lines) -> Result<(), InputError> {
        let (recipe, distinct) = (self.recipe, self.recipe.distinct(self.scale));
        let (mut ranked, mut known) = (Lines::default(), AHashSet::new());
        let mut rank = |topic: &str| {
            if known.insert(crate::mix::mix_text(topic)) {
                ranked.push(topic);
            }
            (known.len() as u64) < distinct
        };
        self.draw_topics(distinct * TRIES, &mut rank)?;
        if distinct == recipe.combinations(self.scale) {
            self.each_topic(&recipe.topics, |topic| _ = rank(topic))?;
        }
        let exponent = recipe.traffic.exponent.map_or(1.0, |exponent| exponent.0);
        let weights = Weights::new((1..=ranked.len()).map(|rank| (rank as f64).powf(-exponent)));
        (0..recipe.draws(self.scale))
            .for_each(|_| topics.push(ranked.get(weights.draw(&mut self.rng))));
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
