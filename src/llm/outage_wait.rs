//! One call's way through the outages that concern it: when it may try, and when it gives up.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::explain;
use super::fault::{CallFault, FaultCause, LONG_WAIT};
use super::meter::Meter;
use super::outage::{Outlook, Probe, WaitLimits, interval};
use super::remote::RemoteModel;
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
pub enum OutageScope {
    /// One model, under one key.
    Model,
    Key,
    Server,
}

const SCOPES: [OutageScope; 3] = [OutageScope::Model, OutageScope::Key, OutageScope::Server];

pub struct OutageWait<'a> {
    model: &'a RemoteModel,
    sink: &'a Sink,
    terms: WaitLimits,
    probes: [Option<Probe<'a>>; 3],
    refusals: usize,
    /// Its own pause after a refusal, in which another call can be the probe.
    rest: Option<(OutageScope, Instant)>,
    reported: Option<Instant>,
    sent_at: Instant,
    is_refused_slowly: bool,
}

impl<'a> OutageWait<'a> {
    pub fn new(model: &'a RemoteModel, sink: &'a Sink) -> Self {
        let terms = WaitLimits {
            limit: model.limits.outage(),
            not_from: model.first_needed,
            began: Moment::now(),
            max_retries: model.limits.max_retries,
        };
        for outage in &model.outages {
            outage.join(terms);
        }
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
    pub async fn wait_for_turn(&mut self, meter: &Meter<'_>) -> Result<(), CallFault> {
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
                    self.probes[OutageScope::Server as usize] = None;
                }
                return Ok(());
            }
            self.probes = Default::default();
        }
    }

    /// The outage that would hold the call back, unless it is only a rate limit.
    pub fn standing_outage(&self) -> Option<CallFault> {
        let outlook = |scope: OutageScope| self.model.outages[scope as usize].outlook(self.terms);
        let found = [OutageScope::Model, OutageScope::Server].into_iter().find_map(outlook)?;
        Some(found.map_or_else(|fault| fault, |outlook| outlook.fault))
    }

    /// The server has taken the request up, whatever comes of it.
    pub fn got_through(&mut self) {
        self.probes.iter_mut().filter_map(Option::take).for_each(Probe::got_through);
    }

    pub fn got_whole_reply(&mut self) {
        self.got_through();
        for outage in &self.model.outages {
            outage.note_whole_reply();
        }
    }

    /// `None` for a fault that is no outage.
    pub fn scope_of(&self, fault: &CallFault) -> Option<OutageScope> {
        match (fault.cause, fault.wait) {
            (FaultCause::Overloaded, _) => Some(OutageScope::Server),
            // A server that has answered may be restarting. Otherwise the address is likely wrong.
            (FaultCause::Unreachable | FaultCause::HungUp, _)
                if self.model.server.has_answered() =>
            {
                Some(OutageScope::Server)
            }
            (FaultCause::RateLimit, Some(wait)) if wait > LONG_WAIT => Some(OutageScope::Model),
            (FaultCause::RateLimit, _) => Some(OutageScope::Key),
            (FaultCause::Quota, Some(_)) => Some(OutageScope::Model),
            // A probe that gets no answer at all shows that the outage goes on.
            (FaultCause::Transient, _) if fault.status.is_none() => {
                SCOPES.into_iter().rfind(|scope| self.probes[*scope as usize].is_some())
            }
            _ => None,
        }
    }

    /// Whether this refusal, with those before it, may be of this one request.
    pub fn doubts_outage(&self, scope: OutageScope, fault: &CallFault) -> bool {
        let refusals = self.refusals + 1;
        match fault.cause {
            _ if scope != OutageScope::Server => false,
            _ if is_of_gateway(fault) => refusals >= DOUBTFUL_AT_GATEWAY,
            FaultCause::Unreachable => false,
            _ => fault.wait.is_none() && refusals >= DOUBTFUL_IF_BUSY,
        }
    }

    /// For a call that will not try again. It holds nobody back, but its probe counts.
    pub fn give_up(mut self, scope: OutageScope, fault: &CallFault) {
        if self.probes[scope as usize].is_some() && self.can_wait_for(fault) {
            self.note_refusal(scope, fault);
        }
        self.got_through();
    }

    pub fn can_wait_for(&self, fault: &CallFault) -> bool {
        fault.wait.is_none_or(|wait| wait <= self.terms.limit)
    }

    /// Holds back the calls in `scope`. An error is the fault that has outlasted the limit.
    pub fn refused(&mut self, scope: OutageScope, fault: CallFault) -> Result<(), CallFault> {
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

    fn note_refusal(&mut self, scope: OutageScope, fault: &CallFault) {
        let mut shared = fault.clone();
        shared.message = self.model.endpoint.secrets.hide_in_error(&fault.message);
        let probe = self.probes[scope as usize].take();
        self.model.outages[scope as usize].note_refusal(shared, probe.as_ref());
    }

    fn report(&mut self, fault: &CallFault, at: Instant) {
        if self.reported.is_none_or(|reported| at >= reported + NEWS) {
            self.reported = Some(at);
            let at = Timestamp::now() + at.saturating_duration_since(Instant::now());
            (self.sink)(Live::Retry { reason: explain::briefly(self.model, fault), at });
        }
    }
}

fn is_of_gateway(fault: &CallFault) -> bool {
    matches!(fault.status, Some(502 | 504)) || fault.cause == FaultCause::HungUp
}

impl Drop for OutageWait<'_> {
    fn drop(&mut self) {
        for outage in &self.model.outages {
            outage.leave();
        }
    }
}
