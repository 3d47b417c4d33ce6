; The thread pool, and the entry point that Python calls.
;
; Each thread has a seat with a share of a phase's tiles. It claims its own from one end, then those
; of other seats from their far end. The caller works too, and takes back a job that a worker has
; not started, so nobody waits for a thread that has no core. A phase starts when the last has ended.
;
; In a short phase each thread keeps to its share, as long as all of them turned up for the last one.
; Moving a tile's rows to another core's cache would cost more than waiting for their owner.
;
; runtime.py fills in the $$names, and expands these forms for the structures of structures.py:
;   %value = get Seat.tiles %seat        set Seat.tiles %seat, %value
;   %address = field Seat.call %seat     %seat = item Seat %seats, %index

; Run the unclaimed tiles of one seat, from the back or from the front.
define internal void @drain(ptr %seat, i1 %from_back, ptr %tiles, ptr %call) nounwind {
entry:
  %unclaimed = field Seat.unclaimed %seat
  %claim = select i1 %from_back, i64 -4294967296, i64 1
  br label %look
look:
  %range = load atomic i64, ptr %unclaimed monotonic, align 8
  %first = and i64 %range, 4294967295
  %stop = lshr i64 %range, 32
  %any = icmp ult i64 %first, %stop
  br i1 %any, label %take, label %done
take:
  %rest = add i64 %range, %claim
  %swap = cmpxchg ptr %unclaimed, i64 %range, i64 %rest monotonic monotonic
  %won = extractvalue { i64, i1 } %swap, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %stop, 1
  %index = select i1 %from_back, i64 %last, i64 %first
  %tile = item Tile %tiles, %index
  %function = get Tile.function %tile
  %arrays = get Tile.arrays %tile
  %from = get Tile.first %tile
  %to = get Tile.stop %tile
  call void %function(ptr %arrays, ptr %call, i64 %from, i64 %to)
  br label %look
done:
  ret void
}

define internal void @work(ptr %mine) nounwind {
entry:
  %me = get Seat.number %mine
  %tiles = get Seat.tiles %mine
  %threads.32 = get Seat.threads %mine
  %threads = zext i32 %threads.32 to i64
  %backwards = get Seat.backwards %mine
  %keeps_share = get Seat.keeps_share %mine
  %call = field Seat.call %mine
  br label %visit
visit:
  %distance = phi i64 [0, %entry], [%farther, %visit]
  %sum = add i64 %me, %distance
  %other = urem i64 %sum, %threads
  %offset = sub i64 %other, %me
  %seat = item Seat %mine, %offset
  %stealing = icmp ne i64 %distance, 0
  %from_back = xor i1 %backwards, %stealing
  call void @drain(ptr %seat, i1 %from_back, ptr %tiles, ptr %call)
  %farther = add i64 %distance, 1
  %others = icmp ult i64 %farther, %threads
  %more = select i1 %keeps_share, i1 false, i1 %others
  br i1 %more, label %visit, label %done
done:
  ret void
}

; Wait a moment: at first on the core, later giving it to whoever else wants it.
define internal void @relax(i64 %waited) nounwind {
  %early = icmp ult i64 %waited, $spins
  br i1 %early, label %spin, label %yield
spin:
  $pause
  ret void
yield:
  call i32 @$yield_core()
  ret void
}

; Do the jobs that are posted at a seat. Only a borrowed thread is ever dismissed.
define void @serve(ptr %seat) nounwind {
entry:
  %state.at = field Seat.state %seat
  %lock = get Seat.lock %seat
  %borrowed = icmp eq ptr %lock, null
  br label %look
look:
  %waited = phi i64 [0, %entry], [0, %start], [0, %run], [%longer, %wait], [0, %doze], [0, %sleep]
  %state = load atomic i64, ptr %state.at monotonic, align 8
  switch i64 %state, label %wait [i64 $posted, label %start
                                  i64 $dismissed, label %leave]
start:
  %begin = cmpxchg ptr %state.at, i64 $posted, i64 $running acquire monotonic
  %began = extractvalue { i64, i1 } %begin, 1
  br i1 %began, label %run, label %look
run:
  call void @work(ptr %seat)
  store atomic i64 $idle, ptr %state.at release, align 8
  br label %look
wait:
  call void @relax(i64 %waited)
  %longer = add i64 %waited, 1
  %patient = icmp ult i64 %longer, $patience
  %stays = or i1 %patient, %borrowed
  br i1 %stays, label %look, label %doze
doze:
  %drop = cmpxchg ptr %state.at, i64 $idle, i64 $asleep monotonic monotonic
  %dropped = extractvalue { i64, i1 } %drop, 1
  br i1 %dropped, label %sleep, label %look
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
leave:
  store atomic i64 $idle, ptr %state.at monotonic, align 8
  ret void
}

; Write one thread's job. A phase that writes to scratch memory stores its plain result there.
define internal void @describe_job(ptr %seat, i64 %number, ptr %program, ptr %phase, ptr %call,
                                   i64 %first, i64 %stop) nounwind {
entry:
  %job = field Seat.call %seat
  %arguments = load [$call_words x i64], ptr %call
  store [$call_words x i64] %arguments, ptr %job
  %scratch = get Call.scratch %call
  %scratch_bytes = get Program.scratch_bytes %program
  %workspace_bytes = get Program.workspace_bytes %program
  %earlier = mul i64 %number, %workspace_bytes
  %offset = add i64 %scratch_bytes, %earlier
  %workspace = getelementptr i8, ptr %scratch, i64 %offset
  set Call.workspace %job, %workspace
  %high = shl i64 %stop, 32
  %range = or i64 %high, %first
  %unclaimed = field Seat.unclaimed %seat
  store atomic i64 %range, ptr %unclaimed release, align 8
  %x_offset = get Phase.x_offset %phase
  %reads_scratch = icmp sge i64 %x_offset, 0
  br i1 %reads_scratch, label %replace_x, label %check_y
replace_x:
  %x = getelementptr i8, ptr %scratch, i64 %x_offset
  set Call.x %job, %x
  br label %check_y
check_y:
  %y_offset = get Phase.y_offset %phase
  %writes_scratch = icmp sge i64 %y_offset, 0
  br i1 %writes_scratch, label %replace_y, label %done
replace_y:
  %y = getelementptr i8, ptr %scratch, i64 %y_offset
  set Call.y %job, %y
  set Call.alpha_real %job, 1.0
  set Call.alpha_imag %job, 0.0
  set Call.beta_real %job, 0.0
  set Call.beta_imag %job, 0.0
  br label %done
done:
  ret void
}

; Give each thread of a phase its share, and wake it if it sleeps.
define internal void @post(ptr %seats, ptr %program, ptr %phase, ptr %call, i64 %backwards) nounwind {
entry:
  %tiles = get Phase.tiles %phase
  %shares = get Phase.shares %phase
  %threads = get Phase.threads %phase
  %threads.32 = trunc i64 %threads to i32
  %from_back = icmp ne i64 %backwards, 0
  %is_short = get Phase.is_short %phase
  %all_came = get Seat.all_came %seats
  %keeps_share = and i1 %is_short, %all_came
  br label %post
post:
  %number = phi i64 [0, %entry], [%next, %posted]
  %first = phi i64 [0, %entry], [%stop, %posted]
  %next = add i64 %number, 1
  %stop.at = getelementptr i64, ptr %shares, i64 %next
  %stop = load i64, ptr %stop.at
  %seat = item Seat %seats, %number
  set Seat.tiles %seat, %tiles
  set Seat.threads %seat, %threads.32
  set Seat.backwards %seat, %from_back
  set Seat.keeps_share %seat, %keeps_share
  call void @describe_job(ptr %seat, i64 %number, ptr %program, ptr %phase, ptr %call,
                          i64 %first, i64 %stop)
  %is_caller = icmp eq i64 %number, 0
  br i1 %is_caller, label %posted, label %tell
tell:
  %state.at = field Seat.state %seat
  %was = atomicrmw xchg ptr %state.at, i64 $posted release
  %slept = icmp eq i64 %was, $asleep
  br i1 %slept, label %wake, label %posted
wake:
  %lock = get Seat.lock %seat
  call void @PyThread_release_lock(ptr %lock)
  br label %posted
posted:
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %post, label %done
done:
  ret void
}

; The barrier after a phase: wait for the workers that have started, and take back the other jobs.
define internal void @collect(ptr %seats, i64 %threads) nounwind {
entry:
  %keeps_share = get Seat.keeps_share %seats
  set Seat.all_came %seats, true
  br label %look
look:
  %number = phi i64 [1, %entry], [%number, %wait], [%next, %collected]
  %waited = phi i64 [0, %entry], [%longer, %wait], [0, %collected]
  %seat = item Seat %seats, %number
  %state.at = field Seat.state %seat
  %state = load atomic i64, ptr %state.at acquire, align 8
  switch i64 %state, label %collected [i64 $posted, label %late
                                       i64 $running, label %wait]
late:
  %all_came = get Seat.all_came %seats
  %expected = and i1 %keeps_share, %all_came
  %early = icmp ult i64 %waited, $grace
  %patient = and i1 %expected, %early
  br i1 %patient, label %wait, label %take_back
take_back:
  %cancel = cmpxchg ptr %state.at, i64 $posted, i64 $idle acquire acquire
  %cancelled = extractvalue { i64, i1 } %cancel, 1
  br i1 %cancelled, label %stand_in, label %wait
stand_in:
  set Seat.all_came %seats, false
  %tiles = get Seat.tiles %seats
  %call = field Seat.call %seats
  call void @drain(ptr %seat, i1 false, ptr %tiles, ptr %call)
  br label %collected
wait:
  call void @relax(i64 %waited)
  %longer = add i64 %waited, 1
  br label %look
collected:
  %next = add i64 %number, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %look, label %done
done:
  ret void
}

; Nanoseconds of the monotonic clock. Without a pool, nothing is timed.
define internal i64 @now(ptr %pool) nounwind {
  %time = alloca [2 x i64]
  %untimed = icmp eq ptr %pool, null
  br i1 %untimed, label %skip, label %read
skip:
  ret i64 0
read:
  %read_clock = get Pool.read_clock %pool
  call i32 %read_clock(i32 $monotonic, ptr %time)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.at
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %rest
  ret i64 %nanoseconds
}

; Without seats, the caller runs every tile itself, to the same bits.
; The result is the time that it spent waiting for other threads, if %timed is the pool.
define internal i64 @run_phases(ptr %seats, ptr %program, ptr %call, i64 %backwards, ptr %timed) nounwind {
entry:
  %own_seat = alloca [$seat_bytes x i8], align 8
  %phases = get Program.phases %program
  %count = get Program.phase_count %program
  %seated = icmp ne ptr %seats, null
  br label %begin
begin:
  %index = phi i64 [0, %entry], [%next, %end]
  %waited = phi i64 [0, %entry], [%waited_now, %end]
  %phase = item Phase %phases, %index
  %threads = get Phase.threads %phase
  %parallel = icmp ugt i64 %threads, 1
  %shared = and i1 %seated, %parallel
  br i1 %shared, label %together, label %alone
together:
  call void @post(ptr %seats, ptr %program, ptr %phase, ptr %call, i64 %backwards)
  call void @work(ptr %seats)
  %finished = call i64 @now(ptr %timed)
  call void @collect(ptr %seats, i64 %threads)
  %collected = call i64 @now(ptr %timed)
  %wait = sub i64 %collected, %finished
  br label %end
alone:
  %tiles = get Phase.tiles %phase
  %all = get Phase.tile_count %phase
  call void @describe_job(ptr %own_seat, i64 0, ptr %program, ptr %phase, ptr %call, i64 0, i64 %all)
  %job = field Seat.call %own_seat
  %from_back = icmp ne i64 %backwards, 0
  call void @drain(ptr %own_seat, i1 %from_back, ptr %tiles, ptr %job)
  br label %end
end:
  %more_waiting = phi i64 [%wait, %together], [0, %alone]
  %waited_now = add i64 %waited, %more_waiting
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %begin, label %done
done:
  ret i64 %waited_now
}

; OpenBLAS calls this with each borrowed seat. The first is the caller's.
define internal void @run_borrowed(ptr %seat) nounwind {
entry:
  %number = get Seat.number %seat
  %is_caller = icmp eq i64 %number, 0
  br i1 %is_caller, label %lead, label %follow
follow:
  call void @serve(ptr %seat)
  ret void
lead:
  %pool = get Seat.pool %seat
  %program = get Pool.program %pool
  %call = get Pool.call %pool
  %backwards = get Pool.backwards %pool
  %threads = get Program.threads %program
  %start = call i64 @now(ptr %pool)
  %waited = call i64 @run_phases(ptr %seat, ptr %program, ptr %call, i64 %backwards, ptr %pool)
  br label %dismiss
dismiss:
  %index = phi i64 [1, %lead], [%next, %dismiss]
  %other = item Seat %seat, %index
  %state.at = field Seat.state %other
  store atomic i64 $dismissed, ptr %state.at monotonic, align 8
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %dismiss, label %done
done:
  %end = call i64 @now(ptr %pool)
  %spent = sub i64 %end, %start
  %worked = sub i64 %spent, %waited
  %before = get Pool.working_time %pool
  %after = add i64 %before, %worked
  set Pool.working_time %pool, %after
  ret void
}

; OpenBLAS calls this with each borrowed seat, to tell us its threads.
define void @roll_call(ptr %seat) nounwind {
  %thread = call i64 @PyThread_get_thread_ident()
  set Seat.thread %seat, %thread
  ret void
}

; Run a program: on borrowed threads, on our own, or alone while the pool is held.
define internal void @run(ptr %program, ptr %call, i64 %backwards) nounwind {
entry:
  %pool = get Program.pool %program
  %state.at = field Pool.state %pool
  %threads = get Program.threads %program
  %parallel = icmp ugt i64 %threads, 1
  br i1 %parallel, label %ask, label %serial
serial:
  %is_brief = get Program.keeps_gil %program
  br i1 %is_brief, label %brief, label %alone
brief:
  call i64 @run_phases(ptr null, ptr %program, ptr %call, i64 %backwards, ptr null)
  ret void
ask:
  %lender = get Pool.lender %pool
  %lender_threads = get Pool.lender_threads %pool
  %wanted = get Program.may_borrow %program
  %offered = icmp ule i64 %threads, %lender_threads
  %borrows = and i1 %wanted, %offered
  %state = select i1 %borrows, i64 $borrowing, i64 $running
  %hold = cmpxchg ptr %state.at, i64 $idle, i64 %state acquire monotonic
  %held = extractvalue { i64, i1 } %hold, 1
  br i1 %held, label %together, label %alone
alone:
  %python = call ptr @PyEval_SaveThread()
  call i64 @run_phases(ptr null, ptr %program, ptr %call, i64 %backwards, ptr null)
  call void @PyEval_RestoreThread(ptr %python)
  ret void
together:
  %interpreter = call ptr @PyEval_SaveThread()
  br i1 %borrows, label %borrow, label %own
own:
  %seats = get Pool.seats %pool
  call i64 @run_phases(ptr %seats, ptr %program, ptr %call, i64 %backwards, ptr null)
  br label %release
borrow:
  set Pool.program %pool, %program
  set Pool.call %pool, %call
  set Pool.backwards %pool, %backwards
  %borrowed_seats = get Pool.borrowed_seats %pool
  %threads.32 = trunc i64 %threads to i32
  %start = call i64 @now(ptr %pool)
  call i32 %lender(i32 %threads.32, ptr @run_borrowed, ptr %borrowed_seats, i32 $seat_bytes)
  %end = call i64 @now(ptr %pool)
  %spent = sub i64 %end, %start
  %before = get Pool.borrowed_time %pool
  %after = add i64 %before, %spent
  set Pool.borrowed_time %pool, %after
  br label %release
release:
  store atomic i64 $idle, ptr %state.at release, align 8
  call void @PyEval_RestoreThread(ptr %interpreter)
  ret void
}

; Call Python's review if workers are missing, or if it is due. False means that it raised.
define internal i1 @review(ptr %program) nounwind {
entry:
  %pool = get Program.pool %program
  %threads = get Program.threads %program
  %started = get Pool.threads %pool
  %missing = icmp ugt i64 %threads, %started
  br i1 %missing, label %call, label %large
large:
  %wanted = get Program.may_borrow %program
  br i1 %wanted, label %time, label %done
time:
  %now = call i64 @now(ptr %pool)
  %next_review = get Pool.next_review %pool
  %due = icmp sge i64 %now, %next_review
  br i1 %due, label %call, label %done
call:
  %review = get Pool.review %pool
  %number = call ptr @PyLong_FromLongLong(i64 %threads)
  %result = call ptr @PyObject_CallOneArg(ptr %review, ptr %number)
  call void @Py_DecRef(ptr %number)
  call void @Py_DecRef(ptr %result)
  %returned = icmp ne ptr %result, null
  ret i1 %returned
done:
  ret i1 true
}

; The length of a one-dimensional ndarray of the program's dtype with these flags, else -1.
define internal i64 @vector_length(ptr %program, ptr %object, i32 %wanted, i1 %or_subclass) nounwind {
entry:
  %array_type = get Program.array_type %program
  %type = get Object.type %object
  %is_array = icmp eq ptr %type, %array_type
  br i1 %is_array, label %describe, label %subclass
subclass:
  %found = call i32 @PyType_IsSubtype(ptr %type, ptr %array_type)
  %is_subclass = icmp ne i32 %found, 0
  %accepted = and i1 %is_subclass, %or_subclass
  br i1 %accepted, label %describe, label %refuse
describe:
  %ndim = get Array.ndim %object
  %is_vector = icmp eq i32 %ndim, 1
  %dtype = get Array.dtype %object
  %program_dtype = get Program.dtype %program
  %same_dtype = icmp eq ptr %dtype, %program_dtype
  %flags = get Array.flags %object
  %present = and i32 %flags, %wanted
  %has_flags = icmp eq i32 %present, %wanted
  %typed = and i1 %is_vector, %same_dtype
  %usable = and i1 %typed, %has_flags
  br i1 %usable, label %measure, label %refuse
measure:
  %shape = get Array.shape %object
  %length = load i64, ptr %shape
  ret i64 %length
refuse:
  ret i64 -1
}

; Store a float, or a complex where the program takes one, as two doubles.
define internal i1 @read_scalar(ptr %program, ptr %object, ptr %real.at, ptr %imaginary.at) nounwind {
entry:
  %type = get Object.type %object
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %other
float:
  %value = call double @PyFloat_AsDouble(ptr %object)
  store double %value, ptr %real.at
  store double 0.0, ptr %imaginary.at
  ret i1 true
other:
  %types = get Program.scalar_types %program
  %found = call i32 @PyObject_IsInstance(ptr %object, ptr %types)
  %accepted = icmp eq i32 %found, 1
  br i1 %accepted, label %complex, label %refuse
complex:
  %real = call double @PyComplex_RealAsDouble(ptr %object)
  %imaginary = call double @PyComplex_ImagAsDouble(ptr %object)
  store double %real, ptr %real.at
  store double %imaginary, ptr %imaginary.at
  ret i1 true
refuse:
  ret i1 false
}

; product(x, y, alpha, beta), as a METH_FASTCALL function whose self is the program's array.
; It returns False, and does nothing, unless the arguments can be used exactly as they are.
define ptr @product(ptr %self, ptr %arguments, i64 %count) nounwind {
entry:
  %call = alloca [$call_words x i64]
  %program = get Array.data %self
  %complete = icmp eq i64 %count, 4
  br i1 %complete, label %prepare, label %refuse
prepare:
  %reviewed = call i1 @review(ptr %program)
  br i1 %reviewed, label %vectors, label %raised
vectors:
  %objects = load [4 x ptr], ptr %arguments
  %x.object = extractvalue [4 x ptr] %objects, 0
  %y.object = extractvalue [4 x ptr] %objects, 1
  %x.found = call i64 @vector_length(ptr %program, ptr %x.object, i32 $readable, i1 false)
  %y.found = call i64 @vector_length(ptr %program, ptr %y.object, i32 $writable, i1 true)
  %x.length = get Program.x_length %program
  %y.length = get Program.y_length %program
  %is_block = get Program.any_width %program
  br i1 %is_block, label %divide, label %lengths
divide:
  %columns = sdiv i64 %x.found, %x.length
  br label %lengths
lengths:
  %width = phi i64 [1, %vectors], [%columns, %divide]
  %x.wanted = mul i64 %x.length, %width
  %y.wanted = mul i64 %y.length, %width
  %x.fits = icmp eq i64 %x.found, %x.wanted
  %y.fits = icmp eq i64 %y.found, %y.wanted
  %both = and i1 %x.fits, %y.fits
  %some = icmp sgt i64 %width, 0
  %fit = and i1 %both, %some
  br i1 %fit, label %overlap, label %refuse
overlap:
  %x = get Array.data %x.object
  %y = get Array.data %y.object
  set Call.x %call, %x
  set Call.y %call, %y
  set Call.width %call, %width
  %itemsize = get Program.itemsize %program
  %x.bytes = mul i64 %x.found, %itemsize
  %y.bytes = mul i64 %y.found, %itemsize
  %x.end = getelementptr i8, ptr %x, i64 %x.bytes
  %y.end = getelementptr i8, ptr %y, i64 %y.bytes
  %x.first = icmp ule ptr %x.end, %y
  %y.first = icmp ule ptr %y.end, %x
  %apart = or i1 %x.first, %y.first
  br i1 %apart, label %scalars, label %refuse
scalars:
  %alpha = extractvalue [4 x ptr] %objects, 2
  %beta = extractvalue [4 x ptr] %objects, 3
  %alpha_real = field Call.alpha_real %call
  %alpha_imag = field Call.alpha_imag %call
  %beta_real = field Call.beta_real %call
  %beta_imag = field Call.beta_imag %call
  %alpha.good = call i1 @read_scalar(ptr %program, ptr %alpha, ptr %alpha_real, ptr %alpha_imag)
  %beta.good = call i1 @read_scalar(ptr %program, ptr %beta, ptr %beta_real, ptr %beta_imag)
  %numbers = and i1 %alpha.good, %beta.good
  br i1 %numbers, label %take_memory, label %refuse
take_memory:
  %kept = get Program.memory %program
  %in_use = icmp eq ptr %kept, null
  br i1 %in_use, label %allocate, label %multiply
allocate:
  %memory_bytes = get Program.memory_bytes %program
  %allocated = call ptr @PyMem_RawMalloc(i64 %memory_bytes)
  %failed = icmp eq ptr %allocated, null
  br i1 %failed, label %no_memory, label %multiply
multiply:
  %memory = phi ptr [%kept, %take_memory], [%allocated, %allocate]
  set Program.memory %program, null
  set Call.scratch %call, %memory
  %alternates = get Program.alternates %program
  %last.at = get Program.last_direction %program
  %last = load i64, ptr %last.at
  %opposite = xor i64 %last, 1
  %backwards = and i64 %opposite, %alternates
  set Program.direction %program, %backwards
  %pool = get Program.pool %program
  set Pool.direction %pool, %backwards
  call void @run(ptr %program, ptr %call, i64 %backwards)
  br i1 %in_use, label %free, label %give_back
free:
  call void @PyMem_RawFree(ptr %memory)
  br label %done
give_back:
  set Program.memory %program, %memory
  br label %done
done:
  %true = call ptr @PyBool_FromLong(i64 1)
  ret ptr %true
no_memory:
  call ptr @PyErr_NoMemory()
  br label %raised
raised:
  ret ptr null
refuse:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
}

@PyFloat_Type = external global i8
declare i32 @$yield_core()
declare ptr @PyBool_FromLong(i64)
declare double @PyComplex_ImagAsDouble(ptr)
declare double @PyComplex_RealAsDouble(ptr)
declare ptr @PyErr_NoMemory()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyEval_SaveThread()
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyLong_FromLongLong(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyMem_RawMalloc(i64)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare i32 @PyObject_IsInstance(ptr, ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i64 @PyThread_get_thread_ident()
declare void @PyThread_release_lock(ptr)
declare i32 @PyType_IsSubtype(ptr, ptr)
declare void @Py_DecRef(ptr)
$pause_declaration
