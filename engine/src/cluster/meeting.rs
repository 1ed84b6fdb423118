//! The start of a job across processes, from the invitation to the last data connection.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::sockopt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::door::{Door, Invitation, knock, new_secret};
use super::launcher::Cluster;
use super::line::{frame, lost, read_message};
use crate::error::{Error, ErrorKind, Result};
use crate::io::{Clock, Parker};
use crate::record;
use crate::store::{Folder, Name};

const RETRY: Duration = Duration::from_millis(20);

/// One of the job's processes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub rank: usize,
    pub address: SocketAddr,
    pub cores: usize,
}

impl std::fmt::Display for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} at {}", self.rank, self.address.ip())
    }
}

/// One core of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peer {
    pub rank: usize,
    pub core: usize,
}

/// What follows a knock.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    /// `job` describes all that the processes must agree on.
    Join {
        member: Member,
        job: String,
    },
    Data {
        from: Peer,
        to_core: usize,
    },
}

pub struct Meeting {
    cluster: Cluster,
    clock: Clock,
    door: Door,
    /// By rank.
    pub members: Vec<Member>,
    /// Rank 0's to each other rank in order; any other's to rank 0.
    controls: Vec<TcpStream>,
}

impl Meeting {
    /// For rank 0, which has claimed `run`: waits for all the others, and gives each its `briefing`.
    pub fn host<B: Serialize>(
        cluster: &Cluster,
        (folder, run): (&Folder, u64),
        (job, cores): (&str, usize),
        briefing: impl Fn(usize) -> B,
    ) -> Result<Self> {
        let (mut meeting, own) = Self::open(cluster, cores)?;
        let invitation =
            Invitation::to(&meeting.door).map_err(|cause| cannot_listen(cluster, cause))?;
        folder.write_note(Name::Invitation(run), &record::to_bytes(&invitation)?)?;
        let mut joined = BTreeMap::new();
        let gathered = meeting.gather(job, &mut joined);
        let _ = folder.remove(Name::Invitation(run));
        meeting.members =
            [own].into_iter().chain(joined.values().map(|(member, _)| member.clone())).collect();
        for (rank, (_, mut stream)) in joined {
            let answer = gathered.clone().map(|()| (&meeting.members, briefing(rank)));
            // A failure here shows when the line is opened.
            let _ = stream.write_all(&frame(&answer));
            meeting.controls.push(stream);
        }
        gathered.map(|()| meeting)
    }

    /// For any other rank: waits to be let in. `None` if `is_over` says that nobody will come.
    pub fn join<B: DeserializeOwned>(
        cluster: &Cluster,
        folder: &Folder,
        (job, cores): (&str, usize),
        is_over: impl Fn() -> bool,
    ) -> Result<Option<(Self, B)>> {
        let (mut meeting, member) = Self::open(cluster, cores)?;
        let greeting = frame(&Greeting::Join { member, job: job.to_owned() });
        let pause = Parker::new().map_err(|cause| cannot_listen(cluster, cause))?;
        let mut obstacle = format!("it has left no invitation in {}", folder.dir().display());
        while meeting.clock.now() < cluster.patience {
            if is_over() {
                return Ok(None);
            }
            // An invitation may be half written, or left by a run that has died.
            if let Some(invitation) = latest_invitation(folder) {
                match meeting.accept::<Result<(Vec<Member>, B)>>(&invitation, &greeting) {
                    Ok(answer) => {
                        let (members, briefing) = answer?;
                        meeting.members = members;
                        return Ok(Some((meeting, briefing)));
                    }
                    Err(cause) => obstacle = format!("at {}, {cause}", invitation.address),
                }
            }
            pause.park([], Some(RETRY));
        }
        Err(Error::new(ErrorKind::Peer, format!("cannot reach rank 0: {obstacle}")).with_hint(
            "see what rank 0 says; all ranks need one state folder, and across machines RESURGE_ADDRESS",
        ))
    }

    /// Connects each of this process's cores to each core elsewhere. Higher ranks call lower ones.
    pub fn connect_cores(&mut self) -> Result<BTreeMap<(usize, Peer), TcpStream>> {
        let (rank, silence) = (self.cluster.rank, self.cluster.silence);
        let (members, own_cores, mut streams) =
            (self.members.clone(), self.members[rank].cores, BTreeMap::new());
        for member in &members[..rank] {
            for (core, to_core) in
                (0..own_cores).flat_map(|core| (0..member.cores).map(move |other| (core, other)))
            {
                let greeting = frame(&Greeting::Data { from: Peer { rank, core }, to_core });
                let stream = knock(member.address, self.door.secret, silence)
                    .and_then(|mut stream| stream.write_all(&greeting).map(|()| stream));
                let stream = stream.map_err(|cause| lost(&member.to_string(), cause, silence))?;
                streams.insert((core, Peer { rank: member.rank, core: to_core }), stream);
            }
        }
        let deadline = self.clock.now() + silence;
        let is_connected = |member: &&Member, streams: &BTreeMap<(usize, Peer), _>| {
            streams.keys().filter(|(_, peer)| peer.rank == member.rank).count()
                == own_cores * member.cores
        };
        while let Some(member) =
            members[rank + 1..].iter().find(|member| !is_connected(member, &streams))
        {
            match self.next_greeting(deadline)? {
                Some((Greeting::Data { from, to_core }, stream)) => {
                    drop(streams.insert((to_core, from), stream))
                }
                Some((Greeting::Join { .. }, _)) => {}
                None => {
                    return Err(Error::lost_peer(&member.to_string(), "its cores never connected"));
                }
            }
        }
        for ((_, peer), stream) in &streams {
            watch(stream, silence)
                .map_err(|cause| lost(&members[peer.rank].to_string(), cause, silence))?;
        }
        Ok(streams)
    }

    /// So that two processes on one host do not pin to the same cores.
    pub fn cores_before_on_this_host(&self) -> usize {
        let before = self.members[..self.cluster.rank].iter();
        before
            .filter(|member| member.address.ip() == self.cluster.address)
            .map(|member| member.cores)
            .sum()
    }

    /// Shuts the door. Gives each control connection, with whom it leads to and how long it may be silent.
    pub fn into_controls(self) -> impl Iterator<Item = (Member, TcpStream, Duration)> {
        let (rank, silence) = (self.cluster.rank, self.cluster.silence);
        let others = self.members.into_iter().filter(move |member| member.rank != rank);
        others.zip(self.controls).map(move |(member, stream)| (member, stream, silence))
    }

    fn open(cluster: &Cluster, cores: usize) -> Result<(Self, Member)> {
        let door = new_secret().and_then(|secret| Door::open(cluster.address, secret));
        let door = door.map_err(|cause| cannot_listen(cluster, cause))?;
        let address = door.address().map_err(|cause| cannot_listen(cluster, cause))?;
        let (members, controls) = Default::default();
        let meeting =
            Self { cluster: cluster.clone(), clock: Clock::start(), door, members, controls };
        Ok((meeting, Member { rank: cluster.rank, address, cores }))
    }

    fn gather(
        &mut self,
        job: &str,
        joined: &mut BTreeMap<usize, (Member, TcpStream)>,
    ) -> Result<()> {
        while let Some(missing) = (1..self.cluster.size).find(|rank| !joined.contains_key(rank)) {
            let Some((greeting, stream)) = self.next_greeting(self.cluster.patience)? else {
                let message =
                    format!("rank {missing} has not joined in {:?}", self.cluster.patience);
                return Err(
                    Error::new(ErrorKind::Peer, message).with_hint("see what that process says")
                );
            };
            if let Greeting::Join { member, job: theirs } = greeting {
                let message = format!("{member} runs {theirs}, but rank 0 runs {job}");
                // A process that was started again takes the place of its earlier self.
                joined.insert(member.rank, (member, stream));
                if theirs != job {
                    return Err(Error::new(ErrorKind::Mismatch, message)
                        .with_hint("the same command for every rank"));
                }
            }
        }
        Ok(())
    }

    fn next_greeting(&mut self, deadline: Duration) -> Result<Option<(Greeting, TcpStream)>> {
        while let Some(stream) = self
            .door
            .admit(self.clock, deadline)
            .map_err(|cause| cannot_listen(&self.cluster, cause))?
        {
            if let Ok(greeting) = stream
                .set_read_timeout(Some(self.cluster.silence))
                .and_then(|()| read_message(&stream))
            {
                return Ok(Some((greeting, stream)));
            }
        }
        Ok(None)
    }

    fn accept<A: DeserializeOwned>(
        &mut self,
        invitation: &Invitation,
        greeting: &[u8],
    ) -> io::Result<A> {
        if !invitation.speaks_our_protocol() {
            return Err(io::Error::other("it runs another version of Resurge"));
        }
        let mut stream = knock(invitation.address, invitation.secret, self.cluster.silence)?;
        stream.write_all(greeting)?;
        stream.set_read_timeout(Some(self.cluster.patience))?;
        let answer = read_message(&stream)?;
        self.door.secret = invitation.secret;
        self.controls.push(stream);
        Ok(answer)
    }
}

fn latest_invitation(folder: &Folder) -> Option<Invitation> {
    let name = folder.list().ok()?.into_iter().rfind(|name| matches!(name, Name::Invitation(_)))?;
    record::deserialize(&folder.read_note(name).ok()?).ok()
}

/// Readies a data connection for a core. The kernel's probes find a cut link, so that an idle
/// core need not wake for heartbeats.
fn watch(stream: &TcpStream, silence: Duration) -> io::Result<()> {
    const PROBE: Duration = Duration::from_secs(1);
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE)?;
    sockopt::set_tcp_keepintvl(stream, PROBE)?;
    sockopt::set_tcp_user_timeout(stream, silence.as_millis().min(i32::MAX as u128) as u32)?;
    stream.set_nonblocking(true)
}

fn cannot_listen(cluster: &Cluster, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot listen on {}: {cause}", cluster.address))
        .with_hint("an address of this machine in RESURGE_ADDRESS")
}
