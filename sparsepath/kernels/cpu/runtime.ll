; The thread pool, and the entry point that Python calls. runtime.py fills in the $$names.
;
; Each thread has a seat with a share of the tiles. It claims its own from one end, then those of
; other seats from their far end. The caller works too, and takes back a job that a worker has not
; started, so nobody waits for a thread that has no core.

%Call = type { ptr, ptr, ptr, double, double, double, double } ; x, y, partials, alpha, beta
%Tile = type { ptr, ptr, i64, i64 }                            ; function, arrays, first, stop

; state, unclaimed tiles (stop << 32 | first), tiles, threads, backwards, call, lock
%Seat = type { i64, i64, ptr, i32, i32, %Call, ptr, [20 x i64] }

; array type, dtype, scalar types, x length, y length, item size, tiles, shares, threads,
; bytes of partial sums, fix-up tile, whether sweeps alternate, direction of the next sweep
%Program = type { ptr, ptr, ptr, i64, i64, i64, ptr, ptr, i64, i64, ptr, i64, i64 }

; NumPy's PyArrayObject: header, data, ndim, shape, strides, base, dtype, flags
%Array = type { [$object_header x i8], ptr, i32, ptr, ptr, ptr, ptr, i32 }

; A seat's states: 0 idle, 1 job posted, 2 running, 3 asleep. Seat 0 belongs to whichever caller
; holds the pool, and its state is 1 while one does.

define internal void @run_tile(ptr %tiles, i64 %index, ptr %call) {
  %at = getelementptr %Tile, ptr %tiles, i64 %index
  %tile = load %Tile, ptr %at
  %function = extractvalue %Tile %tile, 0
  %arrays = extractvalue %Tile %tile, 1
  %first = extractvalue %Tile %tile, 2
  %stop = extractvalue %Tile %tile, 3
  call void %function(ptr %arrays, ptr %call, i64 %first, i64 %stop)
  ret void
}

; Run the unclaimed tiles of one seat, from the back or from the front.
define internal void @drain(ptr %seat, i1 %from_back, ptr %tiles, ptr %call) {
entry:
  %unclaimed = getelementptr %Seat, ptr %seat, i64 0, i32 1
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
  call void @run_tile(ptr %tiles, i64 %index, ptr %call)
  br label %look
done:
  ret void
}

define internal void @work(ptr %seats, i64 %me) {
entry:
  %mine = getelementptr %Seat, ptr %seats, i64 %me
  %tiles.at = getelementptr %Seat, ptr %mine, i64 0, i32 2
  %tiles = load ptr, ptr %tiles.at
  %threads.at = getelementptr %Seat, ptr %mine, i64 0, i32 3
  %threads.32 = load i32, ptr %threads.at
  %threads = zext i32 %threads.32 to i64
  %backwards.at = getelementptr %Seat, ptr %mine, i64 0, i32 4
  %backwards.32 = load i32, ptr %backwards.at
  %backwards = icmp ne i32 %backwards.32, 0
  %call = getelementptr %Seat, ptr %mine, i64 0, i32 5
  br label %visit
visit:
  %distance = phi i64 [0, %entry], [%farther, %visit]
  %sum = add i64 %me, %distance
  %other = urem i64 %sum, %threads
  %seat = getelementptr %Seat, ptr %seats, i64 %other
  %stealing = icmp ne i64 %distance, 0
  %from_back = xor i1 %backwards, %stealing
  call void @drain(ptr %seat, i1 %from_back, ptr %tiles, ptr %call)
  %farther = add i64 %distance, 1
  %more = icmp ult i64 %farther, %threads
  br i1 %more, label %visit, label %done
done:
  ret void
}

; Wait a moment: at first on the core, later giving it to whoever else wants it.
define internal void @relax(i64 %waited) {
  %early = icmp ult i64 %waited, $spins
  br i1 %early, label %spin, label %yield
spin:
  $pause
  ret void
yield:
  call i32 @$yield_core()
  ret void
}

; The argument points at the seats and at this worker's number.
define void @worker(ptr %argument) {
entry:
  %start = load { ptr, i64 }, ptr %argument
  %seats = extractvalue { ptr, i64 } %start, 0
  %me = extractvalue { ptr, i64 } %start, 1
  %seat = getelementptr %Seat, ptr %seats, i64 %me
  %lock.at = getelementptr %Seat, ptr %seat, i64 0, i32 6
  %lock = load ptr, ptr %lock.at
  br label %look
look:
  %waited = phi i64 [0, %entry], [0, %start_job], [0, %run], [%longer, %wait], [0, %doze], [0, %sleep]
  %state = load atomic i64, ptr %seat monotonic, align 8
  %posted = icmp eq i64 %state, 1
  br i1 %posted, label %start_job, label %wait
start_job:
  %begin = cmpxchg ptr %seat, i64 1, i64 2 acquire monotonic
  %began = extractvalue { i64, i1 } %begin, 1
  br i1 %began, label %run, label %look
run:
  call void @work(ptr %seats, i64 %me)
  store atomic i64 0, ptr %seat release, align 8
  br label %look
wait:
  call void @relax(i64 %waited)
  %longer = add i64 %waited, 1
  %patient = icmp ult i64 %longer, $patience
  br i1 %patient, label %look, label %doze
doze:
  %drop = cmpxchg ptr %seat, i64 0, i64 3 monotonic monotonic
  %asleep = extractvalue { i64, i1 } %drop, 1
  br i1 %asleep, label %sleep, label %look
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}

define internal void @run_in_pool(ptr %seats, ptr %program, ptr %call, i1 %backwards) {
entry:
  %fields = load %Program, ptr %program
  %tiles = extractvalue %Program %fields, 6
  %shares = extractvalue %Program %fields, 7
  %threads = extractvalue %Program %fields, 8
  %threads.32 = trunc i64 %threads to i32
  %backwards.32 = zext i1 %backwards to i32
  %arguments = load %Call, ptr %call
  br label %post
post:
  %index = phi i64 [0, %entry], [%next, %posted]
  %seat = getelementptr %Seat, ptr %seats, i64 %index
  %share.at = getelementptr i64, ptr %shares, i64 %index
  %share = load i64, ptr %share.at
  %call.at = getelementptr %Seat, ptr %seat, i64 0, i32 5
  store %Call %arguments, ptr %call.at
  %tiles.at = getelementptr %Seat, ptr %seat, i64 0, i32 2
  store ptr %tiles, ptr %tiles.at
  %threads.at = getelementptr %Seat, ptr %seat, i64 0, i32 3
  store i32 %threads.32, ptr %threads.at
  %backwards.at = getelementptr %Seat, ptr %seat, i64 0, i32 4
  store i32 %backwards.32, ptr %backwards.at
  %unclaimed = getelementptr %Seat, ptr %seat, i64 0, i32 1
  store atomic i64 %share, ptr %unclaimed monotonic, align 8
  %was = atomicrmw xchg ptr %seat, i64 1 release
  %slept = icmp eq i64 %was, 3
  br i1 %slept, label %wake, label %posted
wake:
  %lock.at = getelementptr %Seat, ptr %seat, i64 0, i32 6
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %posted
posted:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %post, label %join_in
join_in:
  call void @work(ptr %seats, i64 0)
  br label %collect
collect:
  %worker = phi i64 [1, %join_in], [%worker, %wait], [%next_worker, %collected]
  %waited = phi i64 [0, %join_in], [%longer, %wait], [0, %collected]
  %their_seat = getelementptr %Seat, ptr %seats, i64 %worker
  %state = load atomic i64, ptr %their_seat acquire, align 8
  switch i64 %state, label %collected [i64 1, label %take_back
                                       i64 2, label %wait]
take_back:
  %cancel = cmpxchg ptr %their_seat, i64 1, i64 0 acquire acquire
  %cancelled = extractvalue { i64, i1 } %cancel, 1
  br i1 %cancelled, label %collected, label %wait
wait:
  call void @relax(i64 %waited)
  %longer = add i64 %waited, 1
  br label %collect
collected:
  %next_worker = add i64 %worker, 1
  %others = icmp ult i64 %next_worker, %threads
  br i1 %others, label %collect, label %done
done:
  store atomic i64 0, ptr %seats release, align 8
  ret void
}

; While another caller holds the pool, this one runs every tile itself, to the same bits.
define internal void @run(ptr %seats, ptr %program, ptr %call, i1 %backwards) {
entry:
  %own_seat = alloca %Seat
  %fields = load %Program, ptr %program
  %threads = extractvalue %Program %fields, 8
  %parallel = icmp ugt i64 %threads, 1
  br i1 %parallel, label %ask, label %alone
ask:
  %hold = cmpxchg ptr %seats, i64 0, i64 1 acquire monotonic
  %held = extractvalue { i64, i1 } %hold, 1
  br i1 %held, label %together, label %alone
together:
  call void @run_in_pool(ptr %seats, ptr %program, ptr %call, i1 %backwards)
  br label %fix_up
alone:
  %tiles = extractvalue %Program %fields, 6
  %shares = extractvalue %Program %fields, 7
  %all.at = getelementptr i64, ptr %shares, i64 %threads
  %all = load i64, ptr %all.at
  %unclaimed = getelementptr %Seat, ptr %own_seat, i64 0, i32 1
  store i64 %all, ptr %unclaimed
  call void @drain(ptr %own_seat, i1 %backwards, ptr %tiles, ptr %call)
  br label %fix_up
fix_up:
  %fixup = extractvalue %Program %fields, 10
  %shared_rows = icmp ne ptr %fixup, null
  br i1 %shared_rows, label %add_partials, label %done
add_partials:
  call void @run_tile(ptr %fixup, i64 0, ptr %call)
  br label %done
done:
  ret void
}

; The data of a one-dimensional ndarray of the program's dtype with these flags, else null.
define internal ptr @vector_data(ptr %program, ptr %object, i64 %length, i32 %wanted) {
entry:
  %fields = load %Program, ptr %program
  %array_type = extractvalue %Program %fields, 0
  %type.at = getelementptr i8, ptr %object, i64 $type_offset
  %type = load ptr, ptr %type.at
  %is_array = icmp eq ptr %type, %array_type
  br i1 %is_array, label %describe, label %refuse
describe:
  %ndim.at = getelementptr %Array, ptr %object, i64 0, i32 2
  %ndim = load i32, ptr %ndim.at
  %is_vector = icmp eq i32 %ndim, 1
  %dtype.at = getelementptr %Array, ptr %object, i64 0, i32 6
  %dtype = load ptr, ptr %dtype.at
  %program_dtype = extractvalue %Program %fields, 1
  %same_dtype = icmp eq ptr %dtype, %program_dtype
  %flags.at = getelementptr %Array, ptr %object, i64 0, i32 7
  %flags = load i32, ptr %flags.at
  %present = and i32 %flags, %wanted
  %has_flags = icmp eq i32 %present, %wanted
  %typed = and i1 %is_vector, %same_dtype
  %usable = and i1 %typed, %has_flags
  br i1 %usable, label %measure, label %refuse
measure:
  %shape.at = getelementptr %Array, ptr %object, i64 0, i32 3
  %shape = load ptr, ptr %shape.at
  %found = load i64, ptr %shape
  %fits = icmp eq i64 %found, %length
  %data.at = getelementptr %Array, ptr %object, i64 0, i32 1
  %data = load ptr, ptr %data.at
  %result = select i1 %fits, ptr %data, ptr null
  ret ptr %result
refuse:
  ret ptr null
}

; Store a float, or a complex where the program takes one, as two doubles.
define internal i1 @read_scalar(ptr %types, ptr %object, ptr %parts) {
entry:
  %imaginary.at = getelementptr double, ptr %parts, i64 1
  %type.at = getelementptr i8, ptr %object, i64 $type_offset
  %type = load ptr, ptr %type.at
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %other
float:
  %value = call double @PyFloat_AsDouble(ptr %object)
  store double %value, ptr %parts
  store double 0.0, ptr %imaginary.at
  ret i1 true
other:
  %found = call i32 @PyObject_IsInstance(ptr %object, ptr %types)
  %accepted = icmp eq i32 %found, 1
  br i1 %accepted, label %complex, label %refuse
complex:
  %real = call double @PyComplex_RealAsDouble(ptr %object)
  %imaginary = call double @PyComplex_ImagAsDouble(ptr %object)
  store double %real, ptr %parts
  store double %imaginary, ptr %imaginary.at
  ret i1 true
refuse:
  ret i1 false
}

@seats = global ptr null

; product(x, y, alpha, beta), as a METH_FASTCALL function whose self is the program's array.
; It returns False, and does nothing, unless the arguments can be used exactly as they are.
define ptr @product(ptr %self, ptr %arguments, i64 %count) {
entry:
  %call = alloca %Call
  %complete = icmp eq i64 %count, 4
  br i1 %complete, label %vectors, label %refuse
vectors:
  %objects = load [4 x ptr], ptr %arguments
  %program.at = getelementptr %Array, ptr %self, i64 0, i32 1
  %program = load ptr, ptr %program.at
  %fields = load %Program, ptr %program
  %x.length = extractvalue %Program %fields, 3
  %y.length = extractvalue %Program %fields, 4
  %itemsize = extractvalue %Program %fields, 5
  %x.object = extractvalue [4 x ptr] %objects, 0
  %y.object = extractvalue [4 x ptr] %objects, 1
  %x = call ptr @vector_data(ptr %program, ptr %x.object, i64 %x.length, i32 $readable)
  %y = call ptr @vector_data(ptr %program, ptr %y.object, i64 %y.length, i32 $writable)
  %x.bytes = mul i64 %x.length, %itemsize
  %y.bytes = mul i64 %y.length, %itemsize
  %x.end = getelementptr i8, ptr %x, i64 %x.bytes
  %y.end = getelementptr i8, ptr %y, i64 %y.bytes
  %x.first = icmp ule ptr %x.end, %y
  %y.first = icmp ule ptr %y.end, %x
  %apart = or i1 %x.first, %y.first
  %x.good = icmp ne ptr %x, null
  %y.good = icmp ne ptr %y, null
  %both = and i1 %x.good, %y.good
  %usable = and i1 %both, %apart
  br i1 %usable, label %scalars, label %refuse
scalars:
  %types = extractvalue %Program %fields, 2
  %alpha.object = extractvalue [4 x ptr] %objects, 2
  %beta.object = extractvalue [4 x ptr] %objects, 3
  %alpha.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %beta.at = getelementptr %Call, ptr %call, i64 0, i32 5
  %alpha.good = call i1 @read_scalar(ptr %types, ptr %alpha.object, ptr %alpha.at)
  %beta.good = call i1 @read_scalar(ptr %types, ptr %beta.object, ptr %beta.at)
  %numbers = and i1 %alpha.good, %beta.good
  br i1 %numbers, label %scratch, label %refuse
scratch:
  %partial_bytes = extractvalue %Program %fields, 9
  %needs_scratch = icmp ne i64 %partial_bytes, 0
  br i1 %needs_scratch, label %allocate, label %multiply
allocate:
  %allocated = call ptr @PyMem_RawMalloc(i64 %partial_bytes)
  %failed = icmp eq ptr %allocated, null
  br i1 %failed, label %no_memory, label %multiply
multiply:
  %partials = phi ptr [null, %scratch], [%allocated, %allocate]
  store ptr %x, ptr %call
  %y.at = getelementptr %Call, ptr %call, i64 0, i32 1
  store ptr %y, ptr %y.at
  %partials.at = getelementptr %Call, ptr %call, i64 0, i32 2
  store ptr %partials, ptr %partials.at
  %alternates = extractvalue %Program %fields, 11
  %direction = extractvalue %Program %fields, 12
  %turned = xor i64 %direction, %alternates
  %direction.at = getelementptr %Program, ptr %program, i64 0, i32 12
  store i64 %turned, ptr %direction.at
  %backwards = icmp ne i64 %direction, 0
  %seats = load ptr, ptr @seats
  %interpreter = call ptr @PyEval_SaveThread()
  call void @run(ptr %seats, ptr %program, ptr %call, i1 %backwards)
  call void @PyMem_RawFree(ptr %partials)
  call void @PyEval_RestoreThread(ptr %interpreter)
  %true = call ptr @PyBool_FromLong(i64 1)
  ret ptr %true
no_memory:
  %error = call ptr @PyErr_NoMemory()
  ret ptr %error
refuse:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
}

define ptr @seats_address() {
  ret ptr @seats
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
declare void @PyMem_RawFree(ptr)
declare ptr @PyMem_RawMalloc(i64)
declare i32 @PyObject_IsInstance(ptr, ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
$pause_declaration
