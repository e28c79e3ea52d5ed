//! Mutated and random packet streams, from fixed seeds.

use std::time::Duration;

use super::streams::{check, plausible};

fn mutate(stream: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let place = random.usize(..stream.len());
    let end = (place + random.usize(1..20)).min(stream.len());
    match random.u8(..6) {
        0 => stream[place] ^= 1 << random.u8(..8),
        1 => stream[place] = random.choice([0, 1, 0x7f, 0x80, 0xff]).unwrap(),
        2 => stream.insert(place, random.u8(..)),
        3 => _ = stream.drain(place.max(1)..end),
        4 => _ = stream.splice(place..place, stream[place..end].to_vec()),
        _ => random.fill(&mut stream[place..end]),
    }
}

#[test]
fn no_stream_harms_the_core_or_a_bystander_or_leaves_anything_behind() {
    let mut delivered = 0;
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut streams = [(); 3].map(|()| plausible(&mut random));
        for _ in 0..random.usize(..6) {
            mutate(&mut streams[random.usize(..3)], &mut random);
        }
        // Shown only if the test fails.
        println!("seed {seed}");
        let mut rig = check(&streams.each_ref().map(Vec::as_slice), seed);
        delivered += rig.metric("messages/delivered");

        // Ends every session, also those that would last for ever.
        rig.play("bystander hangs up");
        let ids: Vec<_> = rig.core.sessions.iter().map(|(id, _)| id).collect();
        for id in ids {
            rig.core.sessions.get_mut(id).unwrap().disconnect(Some(0), rig.now.steady);
        }
        rig.wait(Duration::from_secs(1));
        let core = &rig.core;
        assert!(core.clients.is_empty() && core.pending.is_empty() && core.subscriptions.is_empty());
        let totals =
            [core.buffer_bytes, core.subscription_bytes, core.wills.bytes(), core.sessions.backlog_bytes()];
        assert_eq!((totals, core.sessions.count(), rig.router.query_count()), ([0; 4], 0, 0));
    }
    assert!(delivered > 2_000, "the streams fail too early to test much: {delivered}");
}
