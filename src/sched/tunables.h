// Every number that shapes how device time is shared. docs/sharing.md explains the rules that use them.
#pragma once

#include <cstdint>

#include "base/clock.h"

namespace gpuslice::sched {

// The shared table

/// How often a process with work rewrites its entry, and a held thread looks again, at least.
constexpr Duration kHeartbeat = 10ms;
/// An entry that has not been rewritten for this long is that of a stopped, dead or idle process.
constexpr Duration kEntryLifetime = 50ms;
/// How long after its last work a process is still expected back. A server's next request may be far off.
constexpr Duration kNeighbourMemory = 30s;

// Work in flight, which cannot be called back

/// Where a hold may come to be needed.
constexpr Duration kLooseInFlight = 200ms;
/// Where one is expected soon: in a turn, near a cap, or on a minimum.
constexpr Duration kTightInFlight = 8ms;
/// Below a higher priority, on a device with no time slice that would interrupt the work.
constexpr Duration kUninterruptedInFlight = 1ms;
/// Shorter launches need not be counted under the loose bound: a driver queues about a thousand at most.
constexpr Duration kBriefLaunch = kLooseInFlight / 1000;

// Estimating it

/// What a launch is taken to cost until one like it has been seen to finish; and work that was not counted.
constexpr Duration kUnknownCost = 2ms;
constexpr Duration kUnseenCost = 20ms;
/// A kernel that waits for the host lasts as long as we hold the host; the upper limit keeps that from growing.
constexpr Duration kMinCost = 2us;
constexpr Duration kMaxCost = 100ms;
/// The most work between two markers.
constexpr Duration kLongestBatch = 8ms;
/// A longer batch is expected to end an eighth early, so that the next is queued in time.
constexpr Duration kLongKernel = 1ms;
/// How long running work may stall, while a thread is held, before it is taken to be waiting for that thread.
constexpr Duration kLeastPatience = 1s;
constexpr Duration kMostPatience = 30s;

// Telling jobs that could fill the device from those that are bound by the host

/// A pause shorter than this is part of a job's work, not the end of it.
constexpr Duration kShortPause = 1500us;
/// Longer than the burst in which a decoder answers a short request.
constexpr Duration kSaturationMemory = 100ms;
/// Parts of that time for which a process had work.
constexpr double kBecomesSaturated = 0.8;
constexpr double kStaysSaturated = 0.6;
constexpr double kLull = 0.3;
/// Below this duty cycle, jobs do better overlapping than taking turns. On an H100, a job that waits after
/// each 25 us kernel measures 0.88, and an eager PyTorch server at batch 1 from 0.25 to 0.5.
constexpr double kDense = 0.66;
/// The time alone on the device that a duty cycle rests on. A probe holds others, so it is short; a training step
/// has host-bound stretches, so a known duty cycle takes longer to overturn.
constexpr Duration kProbe = 12ms;
constexpr Duration kRevision = 30ms;
/// A probe that has not had the device to itself by then is given up.
constexpr Duration kMaxProbe = 60ms;
/// How long a duty cycle is believed, and how long if it is light and samples bear that out.
constexpr Duration kValidity = 2s;
constexpr Duration kLightValidity = 10s;
/// A dense job that pauses during its probe looks light, so one such finding is soon checked.
constexpr Duration kFirstLightValidity = 200ms;
/// Among others that fill the device, about one sample in thirty finds a light job idle.
constexpr uint64_t kUnbrokenSamples = 200;

// Turns

/// The heaviest slice's turn, unless the waiting slices' turns would then add up to more than a round.
constexpr Duration kTurn = 60ms;
constexpr Duration kRound = 1s;
/// A turn is handed on with this much work still in flight, so that the next slice's host has a start.
constexpr Duration kHandover = 2500us;
/// Work that is this old when its turn is over shares the device with the next turn.
constexpr Duration kMaxOverrun = 60ms;
/// After this long without work a slice starts afresh, with neither credit nor debt.
constexpr Duration kAbsence = 1s;
/// Whatever the others say, a launch waits for them no longer than this.
constexpr Duration kMaxWait = 5s;

/// Under a policy: how often a process reckons its part of its user's share, and how long its last word on that counts.
constexpr Duration kPersonPeriod = 50ms;
constexpr Duration kPersonMemory = 200ms;

// Caps and minimums

/// A slice that has paid for time over its cap rests this much longer, and then runs for longer: each restart
/// begins with an empty queue, which wastes device time.
constexpr Duration kExtraRest = 20ms;
/// What outranked slices keep between them.
constexpr double kFloor = 0.05;
/// The device time that a process may lack of its minimum before others are held, or be ahead of it for free.
constexpr Duration kMinimumSlack = 16ms;
/// The most that it can be owed, or owe.
constexpr Duration kMaxDeficit = 1s;

// The hardware's time slice. On an H100, a switch costs about 160 us, and a slice's first 50 us are lost.

/// Below a higher slice that leaves the device idle at times. It does little work: the idle time is the lower's.
constexpr Duration kShortestTimeSlice = 150us;
/// Below one that does not, or beside others below it. Under 200 us, ResNet-50 training makes almost no progress.
constexpr Duration kShortTimeSlice = 300us;
/// Above lower slices, for a process that pauses: a decoder's burst of tokens fits in it.
constexpr Duration kLongestTimeSlice = 50ms;
/// For one that does not, and so leaves them no other time for their floor.
constexpr Duration kLongTimeSlice = 16ms;
/// A process that lacks this many of its time slices of its minimum has them doubled.
constexpr int kDeficitInTimeSlices = 8;
/// A change takes the kernel module's lock for 0.4 to 0.7 ms.
constexpr Duration kTimeSliceInterval = 50ms;
/// A process stops lingering when this many launches in a row come too late for it, and then tries after one launch in
/// so many that its p99 is not touched. That is a prime, or it could always fall on the last token of a burst.
constexpr uint64_t kLingerMisses = 16;
constexpr uint64_t kLingerRetry = 127;
/// The spare streams that it tries in turn.
constexpr size_t kLingerStreams = 3;
/// More than a short time slice and its two switches, and less than a usual one.
constexpr Duration kLongInterruption = 1500us;

// Sampling

/// Near the end of a turn and in a probe; while launches are counted; otherwise.
constexpr Duration kFinePeriod = 60us;
constexpr Duration kCountedPeriod = 1ms;
constexpr Duration kRelaxedPeriod = 2ms;
/// Samples contend with launches for the driver's lock. Those that only feed an estimate are this many times as far
/// apart as they take, up to a limit.
constexpr int kQuerySpacing = 300;
constexpr Duration kLongestPeriod = 8ms;
/// A process that has had no work for this long is not sampled.
constexpr Duration kIdleBeforeDoze = 100ms;
/// How long a thread sleeps before it looks for room in its queue again. Waking costs as much as several launches.
constexpr Duration kShortestPause = 30us;
constexpr Duration kLongestPause = 2ms;
/// A context that is on the device passes a marker on an empty queue within this time.
constexpr Duration kPresenceTimeout = 25us;
/// It passes them while it is being switched in too, so a short time slice must last this much longer to count.
constexpr Duration kSwitchIn = 60us;
/// The part of the time that samples must find a process present when it is alone, and how far back that looks.
constexpr double kLeastTrust = 0.7;
constexpr Duration kTrustMemory = 50ms;
/// A process that cannot tell has at least this part of an even split, beside a higher one that is bound by its host.
constexpr double kBlindPart = 0.25;

}  // namespace gpuslice::sched
