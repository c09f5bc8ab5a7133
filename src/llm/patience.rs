//! One call's way through the outages that concern it: when it may try, and when it gives up.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::explain;
use super::fault::{Cause, Fault, LONG_WAIT};
use super::meter::Meter;
use super::outage::{Outlook, Probe, Terms, interval};
use super::remote::Remote;
use reyn_host::clock::Moment;
use reyn_protocol::{Live, Sink};

/// A held call reports again only once its wait has grown by this much.
const NEWS: Duration = Duration::from_secs(30);
/// The replies that others get keep an outage from reaching its limit. After this many refusals the
/// trouble is likely with the request, so its own time counts.
const MANY_REFUSALS: usize = 10;
/// A gateway fails alike whether its server is down or cannot manage one request. After this many
/// such refusals, it is worth finding out which.
const DOUBTFUL_AT_GATEWAY: usize = 2;
/// A server that says that it is busy is believed for longer.
const DOUBTFUL_IF_BUSY: usize = 5;
/// A request that a gateway took longer to give up on would make a probe that holds up the others.
const SLOW_REFUSAL: Duration = Duration::from_secs(2);

/// Whom a refusal concerns. A call waits in this order, so it never keeps others from probing
/// while it waits for something that does not concern them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// One model, under one key.
    Model,
    Key,
    Server,
}

const SCOPES: [Scope; 3] = [Scope::Model, Scope::Key, Scope::Server];

pub struct Patience<'a> {
    model: &'a Remote,
    sink: &'a Sink,
    terms: Terms,
    probes: [Option<Probe<'a>>; 3],
    refusals: usize,
    /// Its own pause after a refusal, in which another call can be the probe.
    rest: Option<(Scope, Instant)>,
    reported: Option<Instant>,
    sent_at: Instant,
    is_refused_slowly: bool,
}

impl<'a> Patience<'a> {
    pub fn new(model: &'a Remote, sink: &'a Sink) -> Self {
        let terms = Terms {
            limit: model.limits.outage(),
            not_from: model.first_needed,
            began: Moment::now(),
            max_retries: model.limits.max_retries,
        };
        model.outages.iter().for_each(|outage| outage.join(terms));
        Self {
            model,
            sink,
            terms,
            probes: Default::default(),
            refusals: 0,
            rest: None,
            reported: None,
            sent_at: Instant::now(),
            is_refused_slowly: false,
        }
    }

    /// An error is the fault that has outlasted the limit.
    pub async fn wait_for_turn(&mut self, meter: &Meter<'_>) -> Result<(), Fault> {
        let outages = &self.model.outages;
        loop {
            for scope in SCOPES {
                let (outage, terms) = (&outages[scope as usize], self.terms);
                let rested = self.rest.take_if(|(of, _)| *of == scope).map(|(_, until)| until);
                if rested.is_some() || outage.holds() {
                    meter.note_wait();
                    let rested = rested.unwrap_or_else(Instant::now);
                    let show = |outlook: &Outlook| self.report(&outlook.fault, outlook.probe_at);
                    self.probes[scope as usize] = outage.wait(terms, rested, show).await?;
                }
            }
            // While it waited in one line, the server may have asked for a wait in another.
            if !outages.iter().any(|outage| outage.forbids()) {
                self.reported = None;
                self.sent_at = Instant::now();
                if self.is_refused_slowly {
                    self.probes[Scope::Server as usize] = None;
                }
                return Ok(());
            }
            self.probes = Default::default();
        }
    }

    /// The outage that would hold the call back, unless it is only a rate limit.
    pub fn standing_outage(&self) -> Option<Fault> {
        let outlook = |scope: Scope| self.model.outages[scope as usize].outlook(self.terms);
        let found = [Scope::Model, Scope::Server].into_iter().find_map(outlook)?;
        Some(found.map_or_else(|fault| fault, |outlook| outlook.fault))
    }

    /// The server has taken the request up, whatever comes of it.
    pub fn got_through(&mut self) {
        self.probes.iter_mut().filter_map(Option::take).for_each(Probe::got_through);
    }

    pub fn got_whole_reply(&mut self) {
        self.got_through();
        self.model.outages.iter().for_each(|outage| outage.note_whole_reply());
    }

    /// `None` for a fault that is no outage.
    pub fn scope_of(&self, fault: &Fault) -> Option<Scope> {
        match (fault.cause, fault.wait) {
            (Cause::Overloaded, _) => Some(Scope::Server),
            // A server that has answered may be restarting. Otherwise the address is likely wrong.
            (Cause::Unreachable | Cause::HungUp, _) if self.model.server.has_answered() => {
                Some(Scope::Server)
            }
            (Cause::RateLimit, Some(wait)) if wait > LONG_WAIT => Some(Scope::Model),
            (Cause::RateLimit, _) => Some(Scope::Key),
            (Cause::Quota, Some(_)) => Some(Scope::Model),
            // A probe that gets no answer at all shows that the outage goes on.
            (Cause::Transient, _) if fault.status.is_none() => {
                SCOPES.into_iter().rfind(|scope| self.probes[*scope as usize].is_some())
            }
            _ => None,
        }
    }

    /// Whether this refusal, with those before it, may be of this one request.
    pub fn doubts_outage(&self, scope: Scope, fault: &Fault) -> bool {
        let refusals = self.refusals + 1;
        match fault.cause {
            _ if scope != Scope::Server => false,
            _ if is_of_gateway(fault) => refusals >= DOUBTFUL_AT_GATEWAY,
            Cause::Unreachable => false,
            _ => fault.wait.is_none() && refusals >= DOUBTFUL_IF_BUSY,
        }
    }

    /// For a call that will not try again. It holds nobody back, but its probe counts.
    pub fn give_up(mut self, scope: Scope, fault: &Fault) {
        if self.probes[scope as usize].is_some() && self.can_wait_for(fault) {
            self.note_refusal(scope, fault);
        }
        self.got_through();
    }

    pub fn can_wait_for(&self, fault: &Fault) -> bool {
        fault.wait.is_none_or(|wait| wait <= self.terms.limit)
    }

    /// Holds back the calls in `scope`. An error is the fault that has outlasted the limit.
    pub fn refused(&mut self, scope: Scope, fault: Fault) -> Result<(), Fault> {
        self.note_refusal(scope, &fault);
        self.got_through();
        self.refusals += 1;
        self.is_refused_slowly = is_of_gateway(&fault) && self.sent_at.elapsed() > SLOW_REFUSAL;
        if self.refusals >= MANY_REFUSALS && Moment::now() >= self.terms.began + self.terms.limit {
            return Err(fault);
        }
        let outlook = self.model.outages[scope as usize].outlook(self.terms).transpose()?;
        let left = outlook.as_ref().map_or(self.terms.limit, |it| it.deadline.remaining());
        let rested = Instant::now() + interval(self.refusals).min(left);
        self.rest = Some((scope, rested));
        self.report(&fault, outlook.map_or(rested, |outlook| outlook.probe_at.max(rested)));
        Ok(())
    }

    fn note_refusal(&mut self, scope: Scope, fault: &Fault) {
        let mut shared = fault.clone();
        shared.message = self.model.endpoint.secrets.hide_in_error(&fault.message);
        let probe = self.probes[scope as usize].take();
        self.model.outages[scope as usize].note_refusal(shared, probe.as_ref());
    }

    fn report(&mut self, fault: &Fault, at: Instant) {
        if self.reported.is_none_or(|reported| at >= reported + NEWS) {
            self.reported = Some(at);
            let at = Timestamp::now() + at.saturating_duration_since(Instant::now());
            (self.sink)(Live::Retry { reason: explain::briefly(self.model, fault), at });
        }
    }
}

fn is_of_gateway(fault: &Fault) -> bool {
    matches!(fault.status, Some(502 | 504)) || fault.cause == Cause::HungUp
}

impl Drop for Patience<'_> {
    fn drop(&mut self) {
        self.model.outages.iter().for_each(|outage| outage.leave());
    }
}
