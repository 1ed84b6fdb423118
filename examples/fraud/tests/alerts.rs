use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use fraud::{Alert, CONFIRM_WITHIN_MS, Event, Limits, Payment, SPREE_GAP, SPREE_PAYMENTS};
use resurge::Dataflow;
use resurge::testing::{TestJob, TestSink, TestSource, simulate};

#[derive(Default)]
struct Rig {
    rules: TestSource<(String, u64)>,
    events: TestSource<Event>,
    alerts: TestSink<Alert>,
}

impl Rig {
    fn flow(&self) -> Dataflow {
        let flow = Dataflow::new("fraud");
        let set = |limits: &mut Limits, (country, cents)| _ = limits.insert(country, cents);
        let limits = flow.side_input("limits", self.rules.clone(), set);
        let events = flow.source("events", self.events.clone());
        let limits = limits.wait_until(|limits| !limits.is_empty());
        fraud::alerts(events, limits).sink("alerts", self.alerts.clone());
        flow
    }
}

fn paid(id: u64, card: u64, cents: u64, time_ms: i64) -> Event {
    Event::Paid(Payment { id, card, country: "DE".into(), cents, time_ms })
}

#[test]
fn a_new_rule_applies_to_later_payments_and_an_unconfirmed_one_times_out() -> resurge::Result<()> {
    let rig = Rig::default();
    let mut job = TestJob::start(rig.flow())?;
    rig.rules.push(("DE".into(), 500));
    rig.events.push(paid(1, 1, 400, 0));
    job.run()?;
    rig.rules.push(("DE".into(), 300));
    job.run()?;
    rig.events.push(paid(2, 2, 400, 0));
    rig.events.push(Event::Confirmed { id: 2 });
    job.run()?;
    assert_eq!(rig.alerts.take(), [Alert::OverLimit(2)]);

    job.advance_clock(Duration::from_millis(CONFIRM_WITHIN_MS as u64))?;
    assert_eq!(rig.alerts.take(), [Alert::Unconfirmed(1)]);
    Ok(())
}

/// Payments a second apart, and the alerts that a plain loop finds in them under a limit of 900.
fn scenario(payments: u64) -> (Vec<Event>, Vec<Alert>) {
    let mut random = fastrand::Rng::with_seed(payments);
    let (mut events, mut alerts, mut cards) = (Vec::new(), Vec::new(), BTreeMap::new());
    for id in 0..payments {
        let (card, cents, time) = (random.u64(..50), random.u64(..1000), id as i64 * 1000);
        events.push(paid(id, card, cents, time));
        if random.u8(..10) == 0 {
            alerts.push(Alert::Unconfirmed(id));
        } else {
            events.push(Event::Confirmed { id });
        }
        let (last, count) = cards.entry(card).or_insert((time, 0));
        *count = if time - *last < SPREE_GAP.as_millis() as i64 { *count + 1 } else { 1 };
        *last = time;
        alerts.extend((*count == SPREE_PAYMENTS).then_some(Alert::Spree(id)));
        alerts.extend((cents > 900).then_some(Alert::OverLimit(id)));
    }
    alerts.sort();
    (events, alerts)
}

#[test]
fn the_alerts_are_right_under_the_simulator() -> resurge::Result<()> {
    let (events, expected) = scenario(200);
    for seed in 0..5 {
        let rig = Rig { events: events.iter().cloned().collect(), ..Rig::default() };
        rig.rules.push(("DE".into(), 900));
        assert!(simulate(seed, || rig.flow())?.crashes > 0);
        assert_eq!(rig.alerts.take_sorted(), expected);
    }
    Ok(())
}

fn write_input(folder: &Path, events: &[Event]) {
    const START_MS: i64 = 1_700_000_000_000;
    let (mut text, mut time) = ("time,kind,id,card,country,cents\n".to_owned(), 0);
    for event in events {
        let rest = match event {
            Event::Paid(Payment { id, card, country, cents, time_ms }) => {
                time = START_MS + time_ms;
                format!("paid,{id},{card},{country},{cents}")
            }
            Event::Confirmed { id } => format!("confirmed,{id},,,"),
        };
        writeln!(text, "{time},{rest}").unwrap();
    }
    fs::write(folder.join("events.csv"), text).unwrap();
    fs::write(folder.join("limits.csv"), "country,cents\nDE,1\nDE,900\n").unwrap();
}

fn published(folder: &Path) -> Vec<Alert> {
    let mut alerts = Vec::new();
    for entry in fs::read_dir(folder.join("alerts")).into_iter().flatten().map(Result::unwrap) {
        if entry.file_name().to_string_lossy().starts_with("part-") {
            let text = fs::read_to_string(entry.path()).unwrap();
            alerts.extend(text.lines().map(|line| serde_json::from_str::<Alert>(line).unwrap()));
        }
    }
    alerts.sort();
    alerts
}

/// A job that finishes is run anew, until there have been enough kills.
#[test]
fn the_alerts_are_right_through_100_kills_with_rescaling() {
    let ((events, expected), mut random) = (scenario(20_000), fastrand::Rng::with_seed(1));
    let (mut kills, mut kills_midway) = (0, 0);
    while kills < 100 || kills_midway < 20 {
        let folder = tempfile::tempdir().unwrap();
        write_input(folder.path(), &events);
        // Each run may live longer than the last, so that the job gets on however slow the machine is.
        for patience in (20..).step_by(5) {
            let mut command = Command::new(env!("CARGO_BIN_EXE_fraud"));
            let mut job =
                command.arg(folder.path()).arg(random.u8(1..5).to_string()).spawn().unwrap();
            thread::sleep(Duration::from_millis(random.u64(..patience)));
            job.kill().unwrap();
            if let Some(status) = job.wait().unwrap().code() {
                assert_eq!(status, 0);
                break;
            }
            kills += 1;
            kills_midway +=
                u32::from((1..expected.len()).contains(&published(folder.path()).len()));
        }
        assert!(published(folder.path()) == expected, "the alerts are wrong after {kills} kills");
    }
}

#[test]
fn the_sample_gives_the_alerts_that_the_tutorial_shows() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["events.csv", "limits.csv"] {
        fs::copy(Path::new("sample").join(name), folder.path().join(name)).unwrap();
    }
    assert!(
        Command::new(env!("CARGO_BIN_EXE_fraud")).arg(folder.path()).status().unwrap().success()
    );
    assert_eq!(
        published(folder.path()),
        [Alert::OverLimit(2), Alert::Spree(3), Alert::Unconfirmed(4)]
    );
}
