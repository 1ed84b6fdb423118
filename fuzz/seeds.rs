//! Writes well-formed inputs for each target into a folder of that name under the current one.

mod types;

use std::fs;

use resurge::connectors::{Discard, Generator};
use resurge::internals::control::{self, FollowerMessage, Greeting, LeaderMessage, Member, Notice};
use resurge::internals::frame::{self, FRAGMENT_HEADER_BYTES, FragmentPosition};
use resurge::internals::stored::{read_older_value, read_records, store_value};
use resurge::internals::wire::{Header, Kind};
use resurge::internals::{Barrier, CheckpointId, KeyHash, Manifest};
use resurge::{
    CheckpointInfo, Config, Dataflow, Error, ErrorKind, JobEvent, List, Throttle, Watermark,
};
use serde_json::json;
use types::{Account, Entry};

const BLOCK_HEADER_BYTES: usize = 16;
const BARRIER: Barrier = Barrier {
    id: CheckpointId(7),
    completed: CheckpointId(6),
    aligned: true,
    synchronous: false,
    savepoint: false,
};
/// An empty line stands for a fault.
const PEER: &str = r#"{"type":"hello","protocol":1,"version":"1","settings":{"a":1},"warm_up_s":1}
{"task":0,"tasks":1,"pid":7,"instance":1,"time_us":500000,"records":9,"next":9}
0,1

{"type":"restarting","time_us":1600000}
{"task":0,"tasks":1,"pid":8,"instance":2,"time_us":2000000,"records":90,"next":99}
10,2
{"type":"prepared"}
{"type":"error","message":"no"}
"#;
const ROWS: [&str; 4] = [
    "k,v,t\r\n\"a,\"\"b\n\",$1.50,2025-03-10 12:00:00+01:00\r\nc,(7e2),1741608000\r\n",
    "\u{feff}A title\n\nK;V;T;\na;1.234,5 €;10.03.2025 12:00;\nb;NA;31.03.25;\n",
    "k\tv\tt\n12\"\t-1 000\tMar 10, 2025 3:04 PM\n",
    "{\"k\":{\"a\":[\"\\u00e9\"]},\"v\":1e3,\"t\":\"2025-03-10T12:00Z\",\"z\":NaN}\n",
];

fn main() {
    let (infos, manifests): (Vec<_>, Vec<_>) = [2, 3].map(checkpoint).into_iter().unzip();
    write("manifest", manifests);
    write("frames", frames());
    write("wire", headers());
    write("control", messages(&infos[0]));
    write("pages", pages());
    write("values", values());
    write("peer", vec![PEER.into()]);
    write("rows", ROWS.map(Vec::from).into());
}

fn write(target: &str, seeds: Vec<Vec<u8>>) {
    fs::create_dir_all(target).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(format!("{target}/seed-{number}"), seed).unwrap();
    }
}

/// A real job's manifest, with state and a backlog. The second call restores from the first.
fn checkpoint(parallelism: usize) -> (CheckpointInfo, Vec<u8>) {
    let flow = Dataflow::new("seed");
    flow.source("numbers", Generator::new(u64::MAX, |number| number))
        .key_by_value(|number| number % 100)
        .throttle(Throttle::per_second(1000))
        .fold("sum", |sum: &mut u64, number| *sum += number)
        .sink("nowhere", Discard::new());
    let config = Config::default().state_dir("state").checkpoint_every(None);
    let job = flow.start(config.parallelism(parallelism)).unwrap();
    let is_full = |info: &CheckpointInfo| info.state_bytes > 0 && info.in_flight_bytes > 0;
    let info = std::iter::repeat_with(|| job.checkpoint().unwrap()).find(is_full).unwrap();
    let file = fs::read(format!("state/checkpoint-{}", info.id)).unwrap();
    let payload = file[BLOCK_HEADER_BYTES..].to_vec();
    assert!(Manifest::decode(CheckpointId(info.id), &payload).is_some());
    (info, payload)
}

/// The first pages of each kind in a real job's layers, whose lists have patches and timers.
fn pages() -> Vec<Vec<u8>> {
    let flow = Dataflow::new("seed");
    flow.source("numbers", Generator::new(u64::MAX, |number| number))
        .key_by_value(|number| number % 3000)
        .expire_after(std::time::Duration::from_secs(3600))
        .process_with_timers::<List<u64>, u64>(
            "lists",
            |list, timers, number, _| {
                list.or_default().push(number);
                timers.set(1);
                timers.set_wall(i64::MAX);
            },
            |_, _, _, _, _| {},
        )
        .sink("nowhere", Discard::new());
    let config = Config::default().state_dir("lists").checkpoint_every(None).parallelism(1);
    let job = flow.start(config).unwrap();
    while job.stats().processed_records < 30_000 {
        job.checkpoint().unwrap();
    }
    job.stop().unwrap();
    let mut pages = Vec::<Vec<u8>>::new();
    let paths = fs::read_dir("lists").unwrap().map(|file| file.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|it| it == "layer")) {
        let (layer, mut kinds) = (fs::read(path).unwrap(), Vec::new());
        let mut rest = &layer[..];
        while let Some(header) = rest.split_off(..BLOCK_HEADER_BYTES) {
            let length = u32::from_le_bytes(header[4..8].try_into().unwrap());
            let payload = rest.split_off(..length as usize).unwrap();
            if !kinds.contains(&payload[0]) {
                kinds.push(payload[0]);
                pages.push(payload.into());
            }
        }
    }
    assert!(pages.iter().any(|page| read_records::<u64, List<u64>>(&page[1..]).is_ok()));
    pages
}

fn values() -> Vec<Vec<u8>> {
    let undone = Entry::Undone { entry: Entry::Paid(3_u32).into() };
    let account = Account {
        balance: 1001,
        owner: Some("a name".into()),
        limits: [("day".into(), (1, 0.5))].into(),
        entries: vec![Entry::Opened, undone],
    };
    let compact = store_value(&account).unwrap();
    assert_eq!(read_older_value::<Account<i64>>(&compact.concat()).unwrap().balance, 1001);
    let described = store_value(&json!({"account": account, "more": [-2, null]})).unwrap();
    let by_name = store_value(&json!(account)).unwrap();
    [compact, described, by_name].into_iter().flat_map(|it| [it.concat(), it[1].clone()]).collect()
}

fn frames() -> Vec<Vec<u8>> {
    let hash = |number: usize| KeyHash((number as u32).wrapping_mul(0x9E37_79B9));
    let record = |length| [&frame::header(length, hash(length))[..], &vec![1; length]].concat();
    let mut fragment = vec![2; FRAGMENT_HEADER_BYTES + 40];
    frame::put_fragment_header(
        &mut fragment,
        FragmentPosition { hash: hash(1), offset: 9, total: 99 },
        40,
    );
    let mut frames = [0, 1, 26, 27, 122, 123, 300].map(record).concat();
    frames.extend([Watermark::At(5), Watermark::Idle].map(frame::watermark).concat());
    frames.extend(fragment);
    [[0, 0, 255], [1, 2, 130], [0, 1, 0]].map(|choices| [&choices[..], &frames].concat()).into()
}

fn headers() -> Vec<Vec<u8>> {
    let kinds = [
        Kind::Request { needs_recovery: true },
        Kind::Credit(4),
        Kind::Segment { bytes: 100, backlog: 2 },
        Kind::Barrier(BARRIER),
        Kind::End,
    ];
    kinds.map(|kind| Header { channel: 1, kind }.encode().into()).into()
}

fn messages(info: &CheckpointInfo) -> Vec<Vec<u8>> {
    let error = Error::new(ErrorKind::Other, "what happened").with_hint("what to do");
    let member = Member { rank: 1, address: ([127, 0, 0, 1], 1).into(), cores: 2 };
    let heartbeat = control::frame(&());
    let messages = [
        control::frame(&Greeting::Join { member, job: "a job".into() }),
        control::frame(&FollowerMessage::Declined(BARRIER.id, error.clone())),
        control::frame(&FollowerMessage::Requested {
            number: 1,
            savepoint: Some("saved".into()),
            stop: true,
        }),
        control::frame(&LeaderMessage::Notice(Notice::Trigger(BARRIER))),
        control::frame(&LeaderMessage::Event(JobEvent::CheckpointCompleted(info.clone()))),
        control::frame(&LeaderMessage::End(Err(error))),
    ];
    messages.map(|message| [&message[..], &heartbeat, &message].concat()).into()
}
