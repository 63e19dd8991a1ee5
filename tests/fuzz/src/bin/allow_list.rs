#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| harnessd::fuzzing::allow_list(input));
