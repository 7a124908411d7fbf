(* The whole logic of Poster tank. Call it once in every scan. Settings are in thousandths: 0 is off and 1000 is full.
   It empties tank: pump 1 is pump. *)
FUNCTION_BLOCK PumpStation
  VAR_INPUT
    elapsed_ms : DINT; (* since the previous call *)
    reading_m : LREAL; (* the level above the floor *)
    reading_ok : BOOL;
    tripped, dry, hand, off : ARRAY [1..1] OF BOOL;
    io_pulse : UINT; (* any value that changes while the inputs are being refreshed *)
    enable : BOOL; (* the operator allows an agent *)
    heartbeat : UINT; (* an agent keeps changing it, and writes 0 when it leaves *)
    setpoint : ARRAY [1..1] OF UINT;
    (* Only for a simulation: each call is a step; follow any agent; forget the past; give the ballots and stop *)
    lock_step, unsupervised, restart, ballot_only : BOOL;
  END_VAR
  VAR_OUTPUT
    setting : ARRAY [1..1] OF DINT;
    ballot : ARRAY [1..1] OF DINT; (* what the level switches ask for *)
    mode : UINT; (* who is in control *)
    following : BOOL; (* the agent's setpoints *)
    alarm : BOOL; (* a level sensor or the I/O is dead *)
  END_VAR
  VAR CONSTANT
    start_m : ARRAY [1..1] OF LREAL := [25.0]; (* the level switches *)
    stop_m : ARRAY [1..1] OF LREAL := [10.0];
    on_setting : ARRAY [1..1] OF DINT := [1000];
    first_call : ARRAY [1..1] OF DINT := [0]; (* until a level is passed *)
    min_run_ms : ARRAY [1..1] OF DINT := [0];
    min_rest_ms : ARRAY [1..1] OF DINT := [0];
    start_spacing_ms : ARRAY [1..1] OF DINT := [0]; (* from one start to the next *)
    notch : ARRAY [1..1] OF DINT := [1]; (* the distance between two settings that it can take *)
    min_setting : ARRAY [1..1] OF DINT := [0];
    fallback : ARRAY [1..1] OF DINT := [1000]; (* with neither a level nor floats *)
    direction : LREAL := 1.0; (* 1 if the pumps empty the tank, -1 if they fill it *)
    low_limit_m : LREAL := 6.0; (* an agent is followed between these limits, *)
    high_limit_m : LREAL := 25.0;
    recovery_m : LREAL := 0.95; (* and after a breach, from this far inside them *)
    watchdog_ms : DINT := 3000; (* how long an agent may be silent *)
    io_timeout_ms : DINT := 5000; (* how long io_pulse may stand still *)
    frozen_ms : DINT := 600000; (* how long a reading may, where io_pulse is not wired *)
    sensor_delay_ms : DINT := 10000; (* the settings hold for this long without a level, *)
    first_delay_ms : DINT := 60000; (* or for this long after power-up *)
    fallback_spacing_ms : DINT := 10000; (* between two starts without a level *)
    assumed_m3s : LREAL := 4.8; (* the inflow with which a lost level is reckoned *)
    area_m2 : LREAL := 1.0;
    height_m : LREAL := 30.0;
    pause_m : LREAL := 10.0; (* the fallback pauses between these reckoned levels *)
    resume_m : LREAL := 25.0;
    may_run_dry : ARRAY [1..1] OF BOOL := [TRUE]; (* it has no cut-out or low float, and so needs the pause *)
    rated_m3s : ARRAY [1..1] OF LREAL := [6.0];
    mode_switches : UINT := 1; (* level switches: nothing else asks for control *)
    mode_agent : UINT := 2; (* agent: its heartbeat is fresh *)
    mode_policy : UINT := 3; (* policy: it runs in the PLC *)
    mode_guard : UINT := 4; (* guard: it is overriding the policy *)
    mode_disabled : UINT := 5; (* level switches: the operator's enable is off *)
    mode_overruled : UINT := 6; (* level switches: the agent is past a limit, or the guard has handed over *)
    mode_no_clock : UINT := 7; (* level switches: the PLC has no valid clock *)
    mode_holding : UINT := 8; (* fallback: there is no level, so the settings hold for now *)
    mode_fallback : UINT := 9; (* fallback: the level sensor or the I/O is dead *)
  END_VAR
  VAR
    applied, called, run_left_ms, wait_left_ms : ARRAY [1..1] OF DINT;
    available : ARRAY [1..1] OF BOOL;
    level_m, last_reading_m, last_level_m, reckoned_m : LREAL;
    level_mm, still_ms, delay_ms, spacing_ms : DINT;
    level_ok, barred, pumping : BOOL;
    last_trouble : DINT;
    pump, nth, trouble, request, silent_ms, io_silent_ms : DINT;
    last_heartbeat, last_pulse : UINT;
    begun, has_pulse, io_ok, agent_ok, follows : BOOL;
    helping, net_m3s : LREAL;
  END_VAR

  (* Power-up, or a new run of a simulation *)
  IF restart OR NOT begun THEN
    begun := TRUE;
    last_heartbeat := heartbeat;
    silent_ms := watchdog_ms;
    FOR pump := 1 TO 1 DO
      setting[pump] := 0;
      called[pump] := first_call[pump];
      run_left_ms[pump] := 0;
      wait_left_ms[pump] := 0;
    END_FOR;
    barred := FALSE;
    last_level_m := -1.0;
    last_trouble := 0;
    IF restart THEN RETURN; END_IF;
  END_IF;

  (* Remote I/O that dies leaves its last values standing. Its pulse shows that, or else a frozen reading does. *)
  io_silent_ms := SEL(io_pulse = last_pulse, 0, MIN(io_silent_ms + elapsed_ms, io_timeout_ms));
  has_pulse := has_pulse OR io_pulse <> last_pulse;
  last_pulse := io_pulse;
  io_ok := io_silent_ms < io_timeout_ms OR NOT has_pulse;

  (* The level, to a millimetre *)
  still_ms := SEL(has_pulse OR reading_m <> last_reading_m, MIN(still_ms + elapsed_ms, frozen_ms), 0);
  last_reading_m := reading_m;
  level_ok := reading_ok AND io_ok AND still_ms < frozen_ms;
  level_mm := LREAL_TO_DINT(MAX(reading_m, 0.0) * 1000.0);
  level_m := DINT_TO_LREAL(level_mm) / 1000.0;
  IF level_ok THEN last_level_m := level_m; END_IF;

  (* The level switches. Between its levels, each holds. *)
  FOR pump := 1 TO 1 DO
    applied[pump] := setting[pump];
    available[pump] := NOT (tripped[pump] OR dry[pump] OR hand[pump] OR off[pump]);
    IF level_ok AND direction * level_m > direction * start_m[pump] THEN
      called[pump] := on_setting[pump];
    ELSIF level_ok AND direction * level_m < direction * stop_m[pump] THEN
      called[pump] := 0;
    END_IF;
    ballot[pump] := called[pump];
  END_FOR;
  IF ballot_only THEN RETURN; END_IF;

  (* The timers *)
  FOR pump := 1 TO 1 DO
    run_left_ms[pump] := MAX(run_left_ms[pump] - elapsed_ms, 0);
    wait_left_ms[pump] := MAX(wait_left_ms[pump] - elapsed_ms, 0);
  END_FOR;
  silent_ms := SEL(heartbeat = last_heartbeat, 0, MIN(silent_ms + elapsed_ms, watchdog_ms));
  last_heartbeat := heartbeat;
  agent_ok := heartbeat <> 0 AND silent_ms < watchdog_ms;

  (* An agent is followed while the operator allows it and every setpoint is sane. Past a limit, each must also do as much
     to bring the level back as the switches would. *)
  IF NOT level_ok OR level_m < low_limit_m OR level_m > high_limit_m THEN
    barred := TRUE;
  ELSIF level_m >= low_limit_m + recovery_m AND level_m <= high_limit_m - recovery_m THEN
    barred := FALSE;
  END_IF;
  follows := agent_ok AND (unsupervised OR (enable AND level_ok));
  FOR pump := 1 TO 1 DO
    helping := direction * (2.0 * level_m - low_limit_m - high_limit_m) * DINT_TO_LREAL(UINT_TO_DINT(setpoint[pump]) - ballot[pump]);
    follows := follows AND (unsupervised OR (setpoint[pump] <= 1000 AND (helping >= 0.0 OR NOT barred)));
  END_FOR;

  (* Without a level, the settings first hold. A level is reckoned from the last reading, so that no pump runs dry for long. *)
  trouble := SEL(level_ok, 2, 0); (* 1 for a stuck sensor, 2 for no level *)
  IF trouble <> last_trouble THEN
    last_trouble := trouble;
    delay_ms := SEL(last_level_m < 0.0, sensor_delay_ms, first_delay_ms);
    spacing_ms := 0;
    reckoned_m := SEL(last_level_m < 0.0, last_level_m, resume_m);
    pumping := reckoned_m > pause_m;
  ELSIF trouble > 0 THEN
    delay_ms := MAX(delay_ms - elapsed_ms, 0);
    spacing_ms := MAX(spacing_ms - elapsed_ms, 0);
    net_m3s := assumed_m3s;
    FOR pump := 1 TO 1 DO
      net_m3s := net_m3s - rated_m3s[pump] * (DINT_TO_LREAL(applied[pump]) / 1000.0);
    END_FOR;
    reckoned_m := LIMIT(0.0, reckoned_m + net_m3s * DINT_TO_LREAL(elapsed_ms) / 1000.0 / area_m2, height_m);
    pumping := reckoned_m > SEL(pumping, resume_m, pause_m);
  END_IF;

  (* Who is in control *)
  IF trouble > 0 THEN
    mode := SEL(delay_ms > 0, mode_fallback, mode_holding);
  ELSIF follows THEN
    mode := mode_agent;
  ELSIF agent_ok THEN
    mode := SEL(enable, mode_disabled, mode_overruled);
  ELSE
    mode := mode_switches;
  END_IF;

  (* The requests of whoever is in control *)
  FOR pump := 1 TO 1 DO
    IF mode = mode_agent THEN
      request := MIN(UINT_TO_DINT(setpoint[pump]), 1000);
    ELSIF mode = mode_holding THEN
      request := applied[pump];
    ELSIF mode <> mode_fallback THEN
      request := ballot[pump];
    ELSE
      request := SEL(pumping OR (io_ok AND NOT may_run_dry[pump]), 0, fallback[pump]);
    END_IF;
    (* The fallback starts one pump at a time *)
    IF mode = mode_fallback AND request > 0 AND applied[pump] = 0 THEN
      IF spacing_ms > 0 OR wait_left_ms[pump] > 0 OR NOT available[pump] THEN request := 0; END_IF;
      IF request > 0 THEN spacing_ms := fallback_spacing_ms; END_IF;
    END_IF;

    (* Protection has the last word. The order of its rules is the precedence. *)
    IF request > 0 AND (request <> applied[pump] OR NOT level_ok) THEN
      request := (request + notch[pump] / 2) / notch[pump] * notch[pump];
      IF request > 0 THEN request := MAX(request, min_setting[pump]); END_IF;
    END_IF;
    IF tripped[pump] OR dry[pump] OR off[pump] THEN
      setting[pump] := 0;
    ELSIF hand[pump] THEN
      setting[pump] := 1000;
    ELSIF applied[pump] = 0 AND wait_left_ms[pump] > 0 THEN
      setting[pump] := 0;
    ELSE
      setting[pump] := SEL(request = 0 AND run_left_ms[pump] > 0, request, applied[pump]);
    END_IF;
    IF applied[pump] = 0 AND setting[pump] > 0 THEN
      run_left_ms[pump] := min_run_ms[pump];
      wait_left_ms[pump] := start_spacing_ms[pump];
    ELSIF applied[pump] > 0 AND setting[pump] = 0 THEN
      wait_left_ms[pump] := MAX(wait_left_ms[pump], min_rest_ms[pump]);
    END_IF;
    (* While an agent is followed, the calls track the settings, so that the return makes no bump *)
    IF follows AND NOT unsupervised THEN called[pump] := setting[pump]; END_IF;
  END_FOR;
  following := mode = mode_agent;
  alarm := mode = mode_fallback;
END_FUNCTION_BLOCK

(* SIMULATION BUILD. It takes its levels and its time from the twin, and must never run a real station. *)
PROGRAM pump_station
  VAR
    tank1_mm AT %MW0 : UINT;
    sequence AT %MW1 : UINT;
    elapsed AT %MW2 : UINT;
    reset AT %MW3 : UINT;
    ballot_only AT %MW4 : UINT;
    clock AT %MW5 : UINT;
    clock_ms AT %MW6 : UINT;
    pump1_applied AT %MW7 : UINT;
    pump1_setpoint AT %MW8 : UINT;
    heartbeat AT %MW9 : UINT;
    enable AT %MW10 : UINT;
    clock_valid AT %MW11 : UINT;
    flags1 AT %MW12 : WORD;
    acknowledge AT %QW0 : UINT;
    count AT %QW1 : UINT;
    marker AT %QW2 : UINT;
    layout AT %QW3 : UINT;
    following AT %QW4 : UINT;
    alarm AT %QW5 : UINT;
    pump1_setting AT %QW6 : UINT;
    pump1_ballot AT %QW7 : UINT;
    mode AT %QW8 : UINT;
  END_VAR
  VAR
    station : PumpStation;
    pump1_tripped : BOOL;
    pump1_hand : BOOL;
    pump1_off : BOOL;
  END_VAR

  layout := 41957;
  marker := 21321;

  (* Lock-step: run once for each new sequence number, and acknowledge it last *)
  IF sequence <> 0 AND (acknowledge = 0 OR UINT_TO_INT(sequence - acknowledge) > 0) THEN
    pump1_tripped := (flags1 AND 16#0001) <> 16#0000;
    pump1_hand := (flags1 AND 16#0002) <> 16#0000;
    pump1_off := (flags1 AND 16#0004) <> 16#0000;
    station.reading_ok := tank1_mm <= 30000;
    station.reading_m := UINT_TO_LREAL(tank1_mm) / 1000.0;
    station.tripped[1] := pump1_tripped;
    station.hand[1] := pump1_hand;
    station.off[1] := pump1_off;
    station.setpoint[1] := pump1_setpoint;

    station(elapsed_ms := UINT_TO_DINT(elapsed), io_pulse := sequence, enable := enable <> 0, heartbeat := heartbeat,
      lock_step := TRUE, unsupervised := FALSE, restart := reset <> 0, ballot_only := ballot_only <> 0);

    pump1_setting := DINT_TO_UINT(station.setting[1]);
    pump1_ballot := DINT_TO_UINT(station.ballot[1]);
    mode := station.mode;
    following := BOOL_TO_UINT(station.following);
    alarm := BOOL_TO_UINT(station.alarm);
    count := count + 1;
    acknowledge := sequence;
  END_IF;
END_PROGRAM

CONFIGURATION Config0
  RESOURCE Res0 ON PLC
    TASK task0(INTERVAL := T#1ms, PRIORITY := 0);
    PROGRAM instance0 WITH task0 : pump_station;
  END_RESOURCE
END_CONFIGURATION
