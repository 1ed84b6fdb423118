//! Groups within groups, with series at the leaves. A part stays in the tree while its handle
//! lives.

use std::sync::Arc;

use super::series::Series;
use crate::sync::list::{Entry, List};

pub(super) type Label<'a> = (&'static str, &'a str);

enum Node {
    Group { label: Option<(&'static str, Box<str>)>, children: List<Node> },
    Series(Arc<dyn Series>),
}

/// A reader's handle to the tree. It keeps no group or series alive.
#[derive(Clone, Default)]
pub struct Tree(List<Node>);

/// A group's handle. Dropping it removes the group from its parent, and closes all below it.
pub struct Group {
    children: List<Node>,
    _place: Entry<Node>,
}

/// A handle to series in a group. Dropping it removes them.
pub struct Attached {
    _place: Entry<Node>,
}

impl Tree {
    /// A group at the top, which adds no label.
    pub fn group(&self) -> Group {
        Group::within(&self.0, None)
    }

    /// Shows `each` all series with their groups' labels, and gives the number of groups.
    pub fn walk(&self, each: &mut dyn FnMut(&[Label<'_>], &dyn Series)) -> usize {
        self.0.read(|list| walk(list, &[], each))
    }
}

fn walk(
    list: &List<Node>,
    labels: &[Label<'_>],
    each: &mut dyn FnMut(&[Label<'_>], &dyn Series),
) -> usize {
    let mut groups = 0;
    list.for_each(|node| match node {
        Node::Series(series) => each(labels, &**series),
        Node::Group { label, children } => {
            let own = label.as_ref().map(|(name, value)| (*name, &**value));
            groups += 1 + walk(children, &[labels, own.as_slice()].concat(), each);
        }
    });
    groups
}

impl Group {
    fn within(parent: &List<Node>, label: Option<Label<'_>>) -> Self {
        let (label, children) = (label.map(|(name, value)| (name, value.into())), List::default());
        Self { _place: parent.push(Node::Group { label, children: children.clone() }), children }
    }

    pub fn child(&self, label: &'static str, value: &str) -> Self {
        Self::within(&self.children, Some((label, value)))
    }

    pub fn attach(&self, series: Arc<dyn Series>) -> Attached {
        Attached { _place: self.children.push(Node::Series(series)) }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        close(&self.children);
    }
}

fn close(list: &List<Node>) {
    list.close(|node| {
        if let Node::Group { children, .. } = node {
            close(children);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::CoreCounters;

    #[test]
    fn closing_a_group_lets_go_of_all_below_it_whoever_holds_their_handles() {
        let tree = Tree::default();
        let job = tree.group();
        let task = job.child("task", "0");
        let split = task.child("split", "a");
        let _series = split.attach(Arc::new(CoreCounters::default()));
        assert_eq!(tree.walk(&mut |_, _| {}), 3);
        drop(job);
        let _late = task.child("split", "b");
        for list in [&tree.0, &task.children, &split.children] {
            list.for_each(|_| panic!("something is left"));
        }
    }
}
