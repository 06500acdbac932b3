//! From a recipe and its workload to a fleet.

use ahash::AHashSet;
use anyhow::{Context, Result};
use fastrand::Rng;
use topicroute::{QoS, SubscriptionFilter};
use topicroute_cli::document::InputError;
use topicroute_cli::text::quoted;

use super::devices::{Conduct, DeviceClass};
use super::fleet::{Class, Content, Fleet, Member, Source};
use super::message::{Body, Draft, MessageTemplate};
use super::namespace::Namespace;
use super::parts::Choice;
use super::recipe::{PUBLISHERS, Recipe};
use super::scale::Scale;
use super::template::Template;
use crate::behavior::Behavior;
use crate::values::PROBE_SIZE;
use crate::workload::Workload;

/// How many seconds a subscriber's session that is to be resumed outlasts its absence.
const EXPIRY_MARGIN: u32 = 300;

/// How many messages of each kind are drafted before the run, to find a bad template.
const TRIALS: usize = 256;

/// Each setting that the command line may force, and its value for a message that has none.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub(crate) qos: (Option<QoS>, QoS),
    pub(crate) payload_size: (Option<usize>, usize),
}

impl Fleet {
    /// The workload's subscribers, and one client that publishes its topics.
    pub(crate) fn of_workload(
        workload: &Workload,
        namespace: Namespace,
        defaults: Defaults,
    ) -> Result<Self> {
        let mut fleet =
            Self::new(namespace, Choice::new(&[].into(), Scale::new(1.0), 1), 1, defaults);
        fleet.add_workload(workload, 1, 1.0, defaults.qos.1)?;
        fleet.remove_repeats();
        Ok(fleet)
    }

    fn new(namespace: Namespace, choice: Choice, seed: u64, defaults: Defaults) -> Self {
        let (classes, members, sources, stored) = Default::default();
        Self {
            classes,
            members,
            sources,
            stored,
            namespace,
            choice,
            seed,
            payload_sizes: defaults.payload_size,
        }
    }

    /// Adds its members too, each with the run's own client id.
    fn add_class(&mut self, name: &str, count: usize, qos: QoS, conduct: Conduct) -> &mut Class {
        let (class, members) = (self.classes.len(), self.members.len()..self.members.len() + count);
        let member = |number| Member {
            class,
            client_id: self.namespace.client_id(None, number),
            ..Member::default()
        };
        self.members.extend(members.clone().map(member));
        let name = name.to_owned();
        self.classes.push_mut(Class {
            name,
            members,
            qos,
            highest_qos: qos,
            conduct,
            is_idle: true,
            part: None,
            response: None,
        })
    }

    fn add_workload(
        &mut self,
        workload: &Workload,
        publishers: usize,
        rate: f64,
        qos: QoS,
    ) -> Result<()> {
        for class in &workload.classes {
            let session_expiry = match class.behavior {
                Behavior::Resume(cycle) => cycle.away().as_secs() as u32 + EXPIRY_MARGIN,
                _ => 0,
            };
            let conduct =
                Conduct { behavior: class.behavior, session_expiry, ..Conduct::default() };
            self.add_class(&class.name, class.subscribers.len(), qos, conduct).is_idle =
                class.is_idle;
        }
        for (subscriber, filter) in workload.subscriptions() {
            self.subscribe(subscriber, filter)?;
            self.members[subscriber].stagger = workload.stagger(subscriber);
        }
        if publishers == 0 {
            return Ok(());
        }
        // Only an acknowledgement says that a retained message has been stored.
        let (first, stored_qos) = (self.members.len(), qos.max(QoS::AtLeastOnce));
        self.add_class(PUBLISHERS, publishers, qos, Conduct::default()).highest_qos =
            if workload.retained.len() > 0 { stored_qos } else { qos };
        let source = Source {
            class: self.classes.len() - 1,
            rate,
            is_poisson: false,
            content: Content::Topics,
        };
        self.sources.extend((workload.topics.len() > 0).then_some(source));
        for (topic, member) in workload.retained.iter().zip((first..first + publishers).cycle()) {
            let draft = Draft::new(self.topic(topic)?, self.sized(None), stored_qos);
            self.members[member].retained_topics.push(draft.topic.clone());
            self.stored.push((member, Draft { retain: true, ..draft }));
        }
        Ok(())
    }

    fn subscribe(&mut self, member: usize, filter: &str) -> Result<()> {
        let filter = self.namespace.filter(filter);
        SubscriptionFilter::new(&filter)
            .with_context(|| format!("{} is not a valid filter", quoted(&filter)))?;
        self.members[member].filters.push(filter);
        Ok(())
    }

    /// Leaves each filter once with its member, and each retained topic with one member.
    fn remove_repeats(&mut self) {
        let mut topics = AHashSet::new();
        for member in &mut self.members {
            member.filters.sort_unstable();
            member.filters.dedup();
            member.retained_topics.retain(|topic| topics.insert(topic.clone()));
        }
    }
}

impl Recipe {
    pub(crate) fn fleet(
        &self,
        workload: &Workload,
        (scale, seed): (Scale, u64),
        namespace: Namespace,
        defaults: Defaults,
    ) -> Result<Fleet> {
        let mut fleet =
            Fleet::new(namespace, Choice::new(&self.parts, scale, seed), seed, defaults);
        let rate = self.topics_rate(scale).unwrap_or(1.0);
        fleet.add_workload(workload, self.publishers(scale) as usize, rate, defaults.qos.1)?;
        let mut enlister = Enlister {
            recipe: self,
            scale,
            defaults,
            choice: fleet.choice.clone(),
            rng: Rng::with_seed(seed),
            fleet,
        };
        self.devices.iter().try_for_each(|class| enlister.add(class))?;
        let Enlister { mut fleet, .. } = enlister;
        fleet.remove_repeats();
        let mut ids = AHashSet::new();
        if let Some(member) = fleet.members.iter().find(|member| !ids.insert(&member.client_id)) {
            let (class, id) =
                (quoted(&fleet.classes[member.class].name), quoted(&member.client_id));
            Err(self.document.error(format_args!(
                "a device of {class} has the client id {id}, as does another"
            )))?;
        }
        Ok(fleet)
    }
}

struct Enlister<'a> {
    recipe: &'a Recipe,
    scale: Scale,
    defaults: Defaults,
    choice: Choice,
    rng: Rng,
    fleet: Fleet,
}

impl Enlister<'_> {
    fn add(&mut self, written: &DeviceClass) -> Result<(), InputError> {
        let (count, (forced, usual)) =
            (written.count(&self.recipe.parts, self.scale) as usize, self.defaults.qos);
        let forcing = |message: &MessageTemplate| MessageTemplate {
            qos: forced.or(message.qos),
            ..message.clone()
        };
        let qos = forced.or(written.qos).unwrap_or(usual);
        let class = self.fleet.add_class(&written.name, count, qos, written.conduct.clone());
        class.highest_qos =
            written.messages().filter_map(|it| forced.or(it.qos)).fold(qos, QoS::max);
        class.is_idle = written.is_idle
            || (written.filters.is_empty()
                && written.publishing.iter().all(|it| it.response_topic.is_none()));
        (class.part, class.response) = (Some(written.part), written.response.as_ref().map(forcing));
        let members = class.members.clone();

        let mut turns = Vec::from_iter(0..count);
        self.rng.shuffle(&mut turns);
        let (will, mut drafter) =
            (written.will.as_ref().map(forcing), self.fleet.drafter(members.start as u64));
        for (index, number) in members.clone().enumerate() {
            self.identify(written, index, number)?;
            let will = will.as_ref().map(|will| {
                drafter
                    .draft(&self.fleet, will, number)
                    .map_err(|cause| self.invalid(will.topic.as_ref(), written, cause))
            });
            let (will, member) = (will.transpose()?, &mut self.fleet.members[number]);
            if let Some(Draft { body: Body::Text(text), .. }) = &will
                && text[0].len() + text[1].len() + PROBE_SIZE > u16::MAX.into()
            {
                return Err(self
                    .recipe
                    .document
                    .error_at(written.offset, "a will has at most 65,535 bytes"));
            }
            member
                .retained_topics
                .extend(will.iter().filter(|will| will.retain).map(|will| will.topic.clone()));
            (member.will, member.rank) =
                (will.map(Box::new), (turns[index] as f64 + 0.5) / count as f64);
        }
        for message in written.messages() {
            for number in members.clone().cycle().take(TRIALS) {
                drafter
                    .draft(&self.fleet, message, number)
                    .map_err(|cause| self.invalid(message.topic.as_ref(), written, cause))?;
            }
        }

        let mut response_topics = 0..;
        for publishing in &written.publishing {
            let response_topic =
                publishing.response_topic.as_ref().and_then(|_| response_topics.next());
            self.fleet.sources.push(Source {
                class: self.fleet.classes.len() - 1,
                rate: publishing.rate * count as f64,
                is_poisson: publishing.is_poisson,
                content: Content::Template(Box::new(forcing(&publishing.message)), response_topic),
            });
            self.list_retained(written, &publishing.message, members.start)?;
        }
        Ok(())
    }

    /// Gives the class's device with this index its login and its filters.
    fn identify(
        &mut self,
        written: &DeviceClass,
        index: usize,
        number: usize,
    ) -> Result<(), InputError> {
        self.choice.draw_for(&written.identities, (written.part, index as u64), &mut self.rng);
        let text = |template: &Template| template.text(&self.choice);
        let (login, member) = (written.logins.get(index), &mut self.fleet.members[number]);
        let client_id = written.client_id.as_ref().map(text).or_else(|| login?.client_id.clone());
        member.client_id = self.fleet.namespace.client_id(client_id, number);
        member.username = written.username.as_ref().map(text).or_else(|| login?.username.clone());
        member.password = written.password.as_ref().map(text).or_else(|| login?.password.clone());
        let path = |template| written.folder.join(text(template));
        member.certificate = written
            .certificate
            .as_ref()
            .map(|(certificate, key)| Box::new((path(certificate), path(key))));
        let texts = [Some(&member.client_id), member.username.as_ref(), member.password.as_ref()];
        if member.password.is_some() && member.username.is_none() {
            return Err(self
                .recipe
                .document
                .error_at(written.offset, "a password needs a username"));
        } else if texts
            .into_iter()
            .flatten()
            .any(|text| text.len() > u16::MAX.into() || text.contains('\0'))
        {
            let cause = "a client id, user name or password is over 65,535 bytes, or holds U+0000";
            return Err(self.recipe.document.error_at(written.offset, cause));
        }

        for filter in &written.filters {
            self.fleet
                .subscribe(number, &text(filter))
                .map_err(|cause| self.invalid(Some(filter), written, cause))?;
        }
        for template in written.publishing.iter().flat_map(|it| &it.response_topic) {
            let topic = self
                .fleet
                .topic(&text(template))
                .map_err(|cause| self.invalid(Some(template), written, cause))?;
            self.fleet.members[number].filters.push(topic.clone());
            self.fleet.members[number].response_topics.push(topic);
        }
        Ok(())
    }

    /// Gives each topic that `message` may be retained on to a device that may publish there.
    fn list_retained(
        &mut self,
        written: &DeviceClass,
        message: &MessageTemplate,
        first: usize,
    ) -> Result<(), InputError> {
        let Some(template) = message.topic.as_ref().filter(|_| message.retain) else {
            return Ok(());
        };
        for number in 0..message.topics.size(&self.recipe.parts, self.scale) {
            self.choice.set(&message.topics, number);
            let topic = self
                .fleet
                .topic(&template.text(&self.choice))
                .map_err(|cause| self.invalid(Some(template), written, cause))?;
            self.fleet.members[first + self.choice.index(written.part) as usize]
                .retained_topics
                .push(topic);
        }
        Ok(())
    }

    fn invalid(
        &self,
        template: Option<&Template>,
        class: &DeviceClass,
        cause: anyhow::Error,
    ) -> InputError {
        let (document, cause) = (&self.recipe.document, format!("{cause:#}"));
        template.map_or_else(
            || document.error_at(class.offset, &cause),
            |it| it.error(document, &cause),
        )
    }
}
