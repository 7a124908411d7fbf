(* Small station: level switches and pump protection. Written by pumptwin export.

   SIMULATION BUILD. It takes its levels and its time from the twin, and must never run a real station.
   It follows an agent's setpoints while the heartbeat is fresh.
   Settings are in thousandths: 0 is off and 1000 is full. *)

(* Turns a request into the setting that a pump or valve may take. The order of the rules is the precedence. *)
FUNCTION_BLOCK Protection
  VAR_INPUT
    request : DINT;
    applied : DINT;           (* in the previous step *)
    tripped, dry, hand, off : BOOL;
    must_run, must_stop : BOOL; (* by its float switches *)
    level_ok, has_floats : BOOL;
    fallback : DINT;          (* the setting with neither a level nor floats *)
    notch : DINT;             (* the distance between two settings that it can take *)
    min_setting : DINT;
    min_run_ms, min_rest_ms, start_spacing_ms : DINT;
    held : BOOL;              (* by the recent start of a neighbour *)
    elapsed_ms : DINT;
    fresh : BOOL;             (* forget the past *)
  END_VAR
  VAR_OUTPUT
    setting : DINT;
    started : BOOL;
  END_VAR
  VAR
    run_left_ms, wait_left_ms : DINT;
  END_VAR

  IF fresh THEN
    run_left_ms := 0;
    wait_left_ms := 0;
  END_IF;
  run_left_ms := MAX(run_left_ms - elapsed_ms, 0);
  wait_left_ms := MAX(wait_left_ms - elapsed_ms, 0);

  IF tripped OR dry OR off THEN
    setting := 0;
  ELSIF hand OR must_run THEN
    setting := 1000;
  ELSIF must_stop THEN
    setting := 0;
  ELSE
    IF level_ok THEN
      setting := request;
    ELSIF NOT has_floats THEN
      setting := fallback;
    ELSIF applied > 0 THEN
      setting := 1000;
    ELSE
      setting := 0;
    END_IF;
    IF setting <> applied OR NOT level_ok THEN
      setting := (setting + notch / 2) / notch * notch;
      IF setting > 0 THEN
        setting := MAX(setting, min_setting);
      END_IF;
    END_IF;
    IF applied = 0 AND (wait_left_ms > 0 OR held) THEN
      setting := 0;
    ELSIF setting = 0 AND run_left_ms > 0 THEN
      setting := applied;
    END_IF;
  END_IF;

  started := applied = 0 AND setting > 0;
  IF started THEN
    run_left_ms := min_run_ms;
    wait_left_ms := start_spacing_ms;
  ELSIF applied > 0 AND setting = 0 THEN
    wait_left_ms := MAX(wait_left_ms, min_rest_ms);
  END_IF;
END_FUNCTION_BLOCK

PROGRAM pump_station
  VAR CONSTANT
    (* pump1 is p1 *)
    pump1_start_m : LREAL := 2.5;
    pump1_stop_m : LREAL := 1.0;
    (* tank1 is well *)
    (* How long an agent may be silent *)
    watchdog_ms : DINT := 10000;
  END_VAR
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
  END_VAR
  VAR
    tank1_high_float : BOOL;
    pump1_tripped : BOOL;
    pump1_hand : BOOL;
    pump1_off : BOOL;
    tank1_level_m : LREAL;
    tank1_ok : BOOL;
    pump1 : Protection;
    pump1_call, pump1_request : DINT;
    pump1_available : BOOL;
    last_heartbeat : UINT;
    silent_ms, elapsed_ms : DINT;
    agent_ok, begun, fresh : BOOL;
  END_VAR

  layout := 41011;
  marker := 21321;

  (* Lock-step: run once for each new sequence number, and acknowledge it last *)
  IF sequence <> 0 AND (acknowledge = 0 OR UINT_TO_INT(sequence - acknowledge) > 0) THEN
    IF reset <> 0 OR NOT begun THEN
      begun := TRUE;
      fresh := TRUE;
      last_heartbeat := heartbeat;
      silent_ms := watchdog_ms;
      pump1_call := 0;
      pump1_setting := 0;
    END_IF;
    IF reset = 0 THEN
      (* Readings *)
      tank1_high_float := (flags1 AND 16#0001) <> 16#0000;
      pump1_tripped := (flags1 AND 16#0002) <> 16#0000;
      pump1_hand := (flags1 AND 16#0004) <> 16#0000;
      pump1_off := (flags1 AND 16#0008) <> 16#0000;
      tank1_ok := tank1_mm <= 5000;
      tank1_level_m := UINT_TO_LREAL(tank1_mm) / 1000.0;
      alarm := 0;
      IF NOT tank1_ok THEN alarm := 1; END_IF;
      pump1_available := NOT (pump1_tripped OR pump1_hand OR pump1_off);

      (* Level switch of p1, which empties well: between its levels it holds *)
      IF tank1_ok AND tank1_level_m > pump1_start_m THEN
        pump1_call := 1000;
      ELSIF tank1_ok AND tank1_level_m < pump1_stop_m THEN
        pump1_call := 0;
      END_IF;
      pump1_request := pump1_call;

      (* A vote first asks for the ballots alone, and then sends its result as the setpoints *)
      pump1_ballot := DINT_TO_UINT(pump1_request);
      IF ballot_only = 0 THEN
        elapsed_ms := UINT_TO_DINT(elapsed);

        (* An agent is alive while its heartbeat keeps changing. It writes 0 when it leaves. *)
        IF heartbeat <> last_heartbeat THEN
          silent_ms := 0;
        ELSE
          silent_ms := MIN(silent_ms + elapsed_ms, watchdog_ms);
        END_IF;
        last_heartbeat := heartbeat;
        agent_ok := heartbeat <> 0 AND silent_ms < watchdog_ms;
        following := BOOL_TO_UINT(agent_ok);
        IF agent_ok THEN
          pump1_request := MIN(UINT_TO_DINT(pump1_setpoint), 1000);
        END_IF;

        (* Protection has the last word *)
        pump1(
          request := pump1_request, applied := UINT_TO_DINT(pump1_setting),
          tripped := pump1_tripped, dry := FALSE, hand := pump1_hand, off := pump1_off,
          must_run := tank1_high_float, must_stop := FALSE,
          level_ok := tank1_ok, has_floats := FALSE, fallback := 1000,
          notch := 1000, min_setting := 0,
          min_run_ms := 300000, min_rest_ms := 0, start_spacing_ms := 600000,
          held := FALSE, elapsed_ms := elapsed_ms, fresh := fresh);
        pump1_setting := DINT_TO_UINT(pump1.setting);
        fresh := FALSE;
      END_IF;
    END_IF;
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
