// Fails one sequence. Its first fault is the one reported.
fn fail(sequence: i32, fault: i32) {
    if faults[sequence] == 0 {
        faults[sequence] = fault;
    }
}
