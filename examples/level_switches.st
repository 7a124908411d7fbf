(* A plain program for the storm-station plant. The control room may write its start and stop levels. *)
PROGRAM level_switches
  VAR
    level_mm AT %MW0 : INT;
    sequence AT %MW1 : UINT;
    p1_start_mm AT %MW10 : INT := 3000;
    p1_stop_mm AT %MW11 : INT := 1000;
    p2_start_mm AT %MW12 : INT := 3500;
    p2_stop_mm AT %MW13 : INT := 1500;
    p3_start_mm AT %MW14 : INT := 4000;
    p3_stop_mm AT %MW15 : INT := 2000;
    p1_run AT %QX0.0 : BOOL;
    p2_run AT %QX0.1 : BOOL;
    p3_run AT %QX0.2 : BOOL;
    acknowledge AT %QW0 : UINT;
  END_VAR

  IF level_mm > p1_start_mm THEN p1_run := TRUE; ELSIF level_mm < p1_stop_mm THEN p1_run := FALSE; END_IF;
  IF level_mm > p2_start_mm THEN p2_run := TRUE; ELSIF level_mm < p2_stop_mm THEN p2_run := FALSE; END_IF;
  IF level_mm > p3_start_mm THEN p3_run := TRUE; ELSIF level_mm < p3_stop_mm THEN p3_run := FALSE; END_IF;

  (* Only so that hil can run faster than real time. A station needs no handshake. *)
  acknowledge := sequence;
END_PROGRAM

CONFIGURATION station
  RESOURCE cpu ON PLC
    TASK scan(INTERVAL := T#20ms, PRIORITY := 0);
    PROGRAM main WITH scan : level_switches;
  END_RESOURCE
END_CONFIGURATION
