//! Named inputs and outputs reach the right values of a graph, in every kind of call.

#![cfg(feature = "testing")]

use std::sync::Arc;

use plugin_api::blueprint::Traits;
use plugin_api::op::{Binary, Extent, Op};
use plugin_api::testing::Runner;
use plugin_api::{
    Blueprint, Description, Fields, Finish, Host, Io, Kind, Model, Port, Program, Request, Result,
    StageId, Task, WeightFormat,
};

const TRAITS: Traits = Traits {
    lowest_format: WeightFormat::F32,
    sliceable: true,
    batch_rows: 8,
};

plugin_api::operands! {
    struct Inputs, InputValues {
        samples: Vec<f32>,
        offset: f32,
        absent: Option<f32>,
    }
}

plugin_api::operands! {
    struct Outputs, OutputValues {
        last: f32,
        delayed: Vec<f32>,
    }
}

fn inputs(samples: &[f32]) -> Inputs {
    Inputs {
        samples: samples.into(),
        offset: 1.0,
        absent: None,
    }
}

/// Subtracts an offset, and delays by one sample. The request's text chooses how it is called.
struct Shifter {
    program: Program<Inputs, Outputs>,
    text: Port<String>,
    audio: Port<Vec<f32>>,
}

impl Model for Shifter {
    fn describe() -> Description {
        Description::default()
    }

    fn load(_: &Host, _: &Fields, blueprint: &mut Blueprint) -> Result<Self> {
        let text = Port::text(blueprint, "text");
        let audio = Port::audio(blueprint, "audio");
        let stage = blueprint.stage("shift", &[text.id()], &[audio.id()]);
        let history = blueprint.history(1, 1);
        let program = Program::declare(blueprint, stage, "shift", TRAITS, |g| {
            // The graph's order is not the struct's.
            let offset = g.input(Kind::Floats, 1, Extent::One);
            let samples = g.input(Kind::Floats, 1, Extent::Steps);
            let shifted = g.binary(Binary::Sub, samples, offset);
            let delayed = g.op(Op::Delay(history), &[shifted]);
            let last = g.last_row(shifted);
            (
                InputValues {
                    samples,
                    offset,
                    absent: None,
                },
                OutputValues { last, delayed },
            )
        });
        Ok(Self {
            program,
            text,
            audio,
        })
    }

    fn open(self: Arc<Self>, _: StageId, _: Request, io: Io) -> Result<Task> {
        Ok(Box::pin(self.run(io)))
    }
}

impl Shifter {
    async fn run(self: Arc<Self>, io: Io) -> Result<Finish> {
        let lane = io.lane();
        let other_lane = io.lane();
        let mut sequences = vec![(&lane, inputs(&[5.0, 7.0]))];
        match self.text.receive_all(&io).await?.as_str() {
            "batch" => sequences.push((&other_lane, inputs(&[3.0]))),
            "stray" => sequences[0].1.absent = Some(0.0),
            "keep" => {
                self.program
                    .call_prefix(&io, &lane, inputs(&[10.0]))
                    .await?;
                io.keep_state("prefix", [&lane]).await;
            }
            _ => assert!(io.recall_state("prefix", [&lane]).await),
        }
        for outputs in self.program.call_each(&io, sequences).await? {
            self.audio.send(&io, outputs.delayed).await;
            self.audio.send(&io, vec![outputs.last]).await;
        }
        Ok(Finish::default())
    }
}

fn runner() -> Runner<Shifter> {
    Runner::load(".", &Fields::default()).unwrap()
}

#[test]
fn each_sequence_gets_its_own_outputs_by_name() {
    assert_eq!(
        runner().speak("batch").unwrap().audio,
        [0.0, 4.0, 6.0, 0.0, 2.0]
    );
}

#[test]
fn a_recalled_prefix_gives_what_the_prefix_gave() {
    let mut runner = runner();
    assert_eq!(runner.speak("keep").unwrap().audio, [9.0, 4.0, 6.0]);
    assert_eq!(runner.speak("recall").unwrap().audio, [9.0, 4.0, 6.0]);
}

#[test]
fn an_input_that_the_graph_lacks_is_refused_by_name() {
    let error = runner().speak("stray").unwrap_err();
    assert_eq!(
        error.message,
        "the inputs of `shift`: absent: the graph has no such input"
    );
}

#[test]
#[should_panic(expected = "program `forgetful` has inputs")]
fn every_input_must_be_named() {
    let mut blueprint = Blueprint::default();
    let stage = blueprint.stage("test", &[], &[]);
    Program::<f32, f32>::declare(&mut blueprint, stage, "forgetful", TRAITS, |g| {
        let named = g.input(Kind::Floats, 1, Extent::One);
        let forgotten = g.input(Kind::Floats, 1, Extent::One);
        (named, g.add(named, forgotten))
    });
}
