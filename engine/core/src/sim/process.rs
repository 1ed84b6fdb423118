//! A simulated core: the shipped loop's rounds, a back end that takes its time, and parking.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::network::SimSocket;
use super::world::World;
use crate::error::Result;
use crate::io::{Backend, Disk, Io, Outcome, Request};
use crate::memory::Pool;
use crate::runtime::{Core, CoreSpec};
use crate::sync::{Doorbell, Signal};

#[derive(Default)]
pub(super) struct Flag(AtomicBool);

impl Signal for Flag {
    fn raise(&self) {
        self.0.store(true, Relaxed);
    }
}

/// The submitted requests, each with the time at which it is carried out and its id.
type Requests = Rc<RefCell<Vec<(Duration, usize, Request)>>>;

/// Carries requests out in any order, so that a sync covers no write that was still under way.
struct SlowBackend {
    world: World,
    disk: Arc<dyn Disk>,
    delay_micros: u64,
    requests: Requests,
}

impl Backend for SlowBackend {
    fn submit(&mut self, id: usize, request: Request) {
        self.requests.borrow_mut().push((self.world.soon(self.delay_micros), id, request));
    }

    fn reap(&mut self, wait: bool, finished: &mut Vec<(usize, Outcome)>) {
        let mut requests = self.requests.borrow_mut();
        if wait && let Some(first) = requests.iter().map(|request| request.0).min() {
            self.world.advance_to(first);
        }
        let now = self.world.now();
        let mut due: Vec<_> = requests.extract_if(.., |request| request.0 <= now).collect();
        while !due.is_empty() {
            let (_, id, request) = due.swap_remove(self.world.index(due.len()));
            finished.push((id, request.perform(&*self.disk)));
        }
    }
}

pub(super) struct SimCore {
    world: World,
    core: Core,
    doorbell: Arc<Doorbell>,
    rung: Arc<Flag>,
    requests: Requests,
    pub sockets: Vec<SimSocket>,
    /// After one round in which nothing moved the core prepares to park, and after two it is
    /// parked.
    quiet_rounds: u32,
}

impl SimCore {
    pub(super) fn start(
        mut spec: CoreSpec,
        pool: &Pool,
        rung: Arc<Flag>,
        world: &World,
        disk: &Arc<dyn Disk>,
        delay_micros: u64,
    ) -> Result<Self> {
        let (doorbell, requests) = (spec.doorbell.clone(), Requests::default());
        let backend = SlowBackend {
            world: world.clone(),
            disk: disk.clone(),
            delay_micros,
            requests: requests.clone(),
        };
        let io = Io::new(Box::new(backend), disk.clone(), "/spill".into(), spec.plan.segment_bytes);
        spec.spare_cpu.is_permanent = world.choose(&[false, true]);
        let core = spec.build(pool, io)?;
        Ok(Self {
            world: world.clone(),
            core,
            doorbell,
            rung,
            requests,
            sockets: Vec::new(),
            quiet_rounds: 0,
        })
    }

    /// When the core could next run. `None` if only its doorbell can wake it.
    pub(super) fn due(&self) -> Option<Duration> {
        if self.quiet_rounds < 2 || self.rung.0.load(Relaxed) {
            return Some(Duration::ZERO);
        }
        let others = self.sockets.iter().filter_map(SimSocket::due).chain(self.core.wake_at());
        self.requests.borrow().iter().map(|request| request.0).chain(others).min()
    }

    pub(super) fn round(&mut self) -> Result<()> {
        if self.quiet_rounds == 2 {
            self.doorbell.mark_awake();
            self.rung.0.store(false, Relaxed);
            self.quiet_rounds = 0;
        }
        let clock = || self.world.after_step();
        self.quiet_rounds = if self.core.round(clock)? { 0 } else { self.quiet_rounds + 1 };
        match self.quiet_rounds {
            0 => self.doorbell.mark_awake(),
            1 => self.doorbell.prepare_to_park(),
            _ => {}
        }
        Ok(())
    }
}
