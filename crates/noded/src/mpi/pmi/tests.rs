use bytes::BytesMut;
use sluice_model::link::{Abort, FromNode, Gathered, Letter};

use super::state::{Effect, State};
use crate::mpi::world::World;

fn say(state: &mut State, local: usize, text: &str) -> Vec<Effect> {
    assert!(state.input(local, &mut BytesMut::from(text)));
    state.take_effects()
}

fn reply(local: usize, text: &str) -> Effect {
    Effect::Reply(local, text.into())
}

fn counted(body: &str) -> String {
    format!("{:<6}{body}", body.len())
}

fn second_version<'a>(world: &'a World) -> State<'a> {
    let mut state = State::new(world);
    for local in 0..world.local_ranks().count() {
        let answer = reply(local, "cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0\n");
        assert_eq!(say(&mut state, local, "cmd=init pmi_version=2 pmi_subversion=0\n"), [answer]);
    }
    state
}

fn only_report(mut effects: Vec<Effect>) -> FromNode {
    match (effects.pop(), effects.is_empty()) {
        (Some(Effect::Report(report)), true) => report,
        (last, _) => panic!("expected one report: {effects:?} {last:?}"),
    }
}

#[test]
fn a_fence_carries_keys_between_nodes_and_versions() {
    let worlds = [0, 1].map(|own| World::sample(&["0,2", "1"], own));
    let (mut old, mut new) = (State::new(&worlds[0]), second_version(&worlds[1]));
    assert_eq!(
        say(&mut old, 0, "cmd=put kvsname=7.0 key=a value=x; y=z\n"),
        [reply(0, "cmd=put_result rc=0\n")]
    );
    say(&mut new, 0, &counted("cmd=kvs-put;key=b;value=;;p;;;"));
    assert_eq!(say(&mut old, 0, "cmd=barrier_in\n"), []);
    let entered =
        [say(&mut old, 1, "cmd=barrier_in\n"), say(&mut new, 0, &counted("cmd=kvs-fence;thrid=9;"))];
    let parts = entered.map(|effects| match only_report(effects) {
        FromNode::Gather(gather) => gather.data,
        other => panic!("{other:?}"),
    });
    let gathered = Gathered { tag: "fence".into(), data: parts.into() };
    old.gathered(gathered.clone());
    new.gathered(gathered);
    assert_eq!(old.take_effects(), [0, 1].map(|local| reply(local, "cmd=barrier_out rc=0\n")));
    assert_eq!(new.take_effects(), [reply(0, &counted("cmd=kvs-fence-response;thrid=9;rc=0;"))]);
    assert_eq!(
        say(&mut old, 1, "cmd=get kvsname=7.0 key=b\n"),
        [reply(1, "cmd=get_result rc=0 value=;p;\n")]
    );
    let found = counted("cmd=kvs-get-response;rc=0;found=TRUE;value=x;; y=z;");
    assert_eq!(say(&mut new, 0, &counted("cmd=kvs-get;jobid=7.0;srcid=-1;key=a;")), [reply(0, &found)]);
}

#[test]
fn a_node_attribute_can_be_waited_for() {
    let world = World::sample(&["0-1"], 0);
    let mut state = second_version(&world);
    let missing = counted("cmd=info-getnodeattr-response;rc=0;found=FALSE;");
    assert_eq!(say(&mut state, 1, &counted("cmd=info-getnodeattr;key=k;wait=FALSE;")), [reply(1, &missing)]);
    assert_eq!(say(&mut state, 1, &counted("cmd=info-getnodeattr;key=k;wait=TRUE;")), []);
    let expected = [
        reply(1, &counted("cmd=info-getnodeattr-response;rc=0;found=TRUE;value=v;")),
        reply(0, &counted("cmd=info-putnodeattr-response;rc=0;")),
    ];
    assert_eq!(say(&mut state, 0, &counted("cmd=info-putnodeattr;key=k;value=v;")), expected);
}

#[test]
fn a_request_may_come_a_byte_at_a_time() {
    let world = World::sample(&["0"], 0);
    let (mut state, mut input) = (State::new(&world), BytesMut::new());
    for byte in format!("cmd=init pmi_version=2\n{}", counted("cmd=job-getid;")).bytes() {
        input.extend([byte]);
        assert!(state.input(0, &mut input));
    }
    assert_eq!(state.take_effects()[1..], [reply(0, &counted("cmd=job-getid-response;rc=0;jobid=7.0;"))]);
}

#[test]
fn names_are_kept_by_the_first_peer_while_it_lasts() {
    let worlds = [0, 1].map(|own| World::sample(&["0", "1"], own));
    let [mut keeper, mut asker] = worlds.each_ref().map(State::new);
    let mut ask = |line: &str| {
        let FromNode::Letter(question) = only_report(say(&mut asker, 0, line)) else { panic!() };
        keeper.letter(Letter { peer: 1, ..question });
        let FromNode::Letter(answer) = only_report(keeper.take_effects()) else { panic!() };
        asker.letter(Letter { peer: 0, ..answer });
        let [Effect::Reply(0, text)] = &asker.take_effects()[..] else { panic!() };
        String::from_utf8(text.clone()).unwrap()
    };
    assert!(ask("cmd=publish_name service=s port=p\n").contains("rc=0"));
    assert!(ask("cmd=publish_name service=s port=q\n").contains("rc=-1"));
    assert_eq!(ask("cmd=lookup_name service=s\n"), "cmd=lookup_result rc=0 info=ok port=p\n");
    assert!(ask("cmd=unpublish_name service=s\n").contains("rc=0"));
    assert!(ask("cmd=lookup_name service=s\n").contains("rc=-1"));
    say(&mut asker, 0, "cmd=lookup_name service=s\n");
    asker.letter(Letter { peer: 0, data: Default::default() });
    assert!(matches!(&asker.take_effects()[..], [Effect::Reply(0, text)] if text.ends_with(b"have_ended\n")));
}

#[test]
fn spawning_is_refused_once_for_all_its_programs() {
    let world = World::sample(&["0"], 0);
    let mut state = State::new(&world);
    let program = |number| format!("mcmd=spawn\nexecname=a b\ntotspawns=2\nspawnssofar={number}\nendcmd\n");
    assert_eq!(say(&mut state, 0, &program(1)), []);
    let expected = [
        Effect::Report(FromNode::Notice("MPI: spawning processes is not supported".into())),
        reply(0, "cmd=spawn_result rc=-1 msg=spawning_processes_is_not_supported\n"),
    ];
    assert_eq!(say(&mut state, 0, &program(2)), expected);
}

#[test]
fn a_fence_that_cannot_end_aborts_the_step() {
    let world = World::sample(&["0-1"], 0);
    let text = "MPI: ranks are waiting for rank 1, which has ended".into();
    let expected = FromNode::Abort(Abort { rank: 1, code: 1, text });
    let mut state = State::new(&world);
    state.task_ended(1);
    assert_eq!(state.take_effects(), []);
    assert_eq!(only_report(say(&mut state, 0, "cmd=barrier_in\n")), expected);
    let mut state = State::new(&world);
    say(&mut state, 0, "cmd=barrier_in\n");
    state.task_ended(1);
    assert_eq!(only_report(state.take_effects()), expected);
}

#[test]
fn malformed_requests_abort_with_their_cause() {
    let world = World::sample(&["0"], 0);
    let two = |rest: &str| format!("cmd=init pmi_version=2\n{rest}").into_bytes();
    let cases = [
        (b"hello\n".to_vec(), "lacks its cmd"),
        (b"cmd=\xff\n".to_vec(), "not text"),
        (b"cmd=put key=k\n".to_vec(), "lacks its value"),
        (format!("cmd=put key=k value={}\n", "v".repeat(1025)).into_bytes(), "longer than 1024"),
        (vec![b'x'; 70_000], "longer than 65536"),
        (b"cmd=barrier_in\ncmd=barrier_in\n".to_vec(), "twice"),
        (two("-1    "), "its length"),
        (two("999999"), "longer than 65536"),
        (two("0     "), "lacks its cmd"),
        (two(&counted("cmd=finalize")), "semicolon"),
    ];
    for (input, cause) in cases {
        let mut state = State::new(&world);
        assert!(!state.input(0, &mut BytesMut::from(input.as_slice())), "{cause}");
        let last = state.take_effects().pop();
        assert!(
            matches!(&last, Some(Effect::Report(FromNode::Abort(abort))) if abort.text.contains(cause)),
            "{last:?}"
        );
    }
}

#[test]
fn fuzz_requests() {
    let first = "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes\ncmd=put kvsname=7.0 key=a value=1\n\
                 cmd=get kvsname=7.0 key=PMI_process_mapping\ncmd=barrier_in\n";
    let bodies = [
        "cmd=fullinit;pmijobid=7.0;pmirank=0;threaded=FALSE;",
        "cmd=kvs-put;key=b;value=;;p;;;",
        "cmd=info-putnodeattr;key=k;value=3;",
        "cmd=info-getnodeattr;key=k;wait=TRUE;",
        "cmd=kvs-get;jobid=7.0;srcid=-1;key=b;",
        "cmd=kvs-fence;thrid=9;",
    ];
    let world = World::sample(&["0,2", "1"], 0);
    let mut fuzzer = sluice_tests::Fuzzer::new(1);
    fuzzer.bytes(&[first.as_bytes()], |bytes| State::new(&world).input(0, &mut bytes.into()));
    let second = bodies.map(counted).concat();
    fuzzer.bytes(&[second.as_bytes()], |bytes| second_version(&world).input(0, &mut bytes.into()));
    // With the right length in front, damage reaches the fields.
    fuzzer.text(&bodies, |body| second_version(&world).input(0, &mut counted(body).as_str().into()));
}
