// Every threshold of the scan and the map, with what it follows from. "Steps" are the vehicle's max_step_m, and
// a "row" or "column" is one of the panorama's: rows are about two pixels apart, and columns three times that.
#pragma once

#include "geometry.h"

namespace kerbsight::terrain {

// What the matcher can do.
constexpr float kCellPx = 2;       // it measures cells of 2x2 pixels, so finer samples would repeat
constexpr float kMarginPx = 8;     // nearer than this to the side of either image, too little can be compared
constexpr int kBlurRows = 2;       // it rounds a step off over this many rows on each side ...
constexpr int kBlurColumns = 1;    // ... and over this many columns
constexpr int kEchoRows = 7;       // it vouches for a blank patch from texture up to this far away
constexpr float kStatedNoisePx = 0.25f;  // for a disparity that comes with no noise level
constexpr float kLeastJumpPx = 0.8f;  // it smooths a smaller jump in disparity into a slope, however little the noise
constexpr float kSamePx = 0.5f;    // disparities within twice the usual noise are one surface ...
constexpr float kSameShare = 0.04f;  // ... as are those within this share, which allows for its own depth
constexpr float kDepthMargin = 0.1f;  // of a depth image's height, that may be empty at its bottom

// The panorama.
constexpr float kFinestRad = 0.3f * kDegree;  // three samples across a 5 cm post at 3 m
constexpr float kCoarsestRad = 1 * kDegree;
constexpr float kHighestRad = 35 * kDegree;   // steeper rays leave any vehicle's height within its own length
constexpr float kLowestRad = -75 * kDegree;
constexpr float kHorizonRad = 1.5f * kDegree;  // an edge this near the horizon hardly moves as the vehicle does

// The plane under the vehicle.
constexpr float kPlanePx = 0.6f;      // how far from it a measured disparity may be
constexpr float kPlaneShare = 0.04f;  // of the image that must be measured and on it
constexpr float kHeightRatio = 1.45f;  // by which its distance may differ from the mount's height
constexpr float kOneLevel = 0.05f;    // planes less far apart are one
constexpr float kMountShare = 0.03f;  // a mount's height is right to this, with the body's sway and the rig's scale

// The ground.
constexpr float kLeastStep = 0.02f;   // paving is this uneven, whatever the vehicle can climb
constexpr float kCamber = 0.012f;     // the first ground in view may be this far off the plane, for each metre
constexpr float kStepNoise = 0.7f;    // of the stated noise: that of a difference between two means, on real floors
constexpr float kLeastNoise = 0.35f;  // the least share of it that a measurement is believed to be
// Far ground is squashed into level streaks, so the rows' misalignment reads as disparity over the grazing angle.
constexpr float kLeastSlipPx = 0.02f, kMostSlipPx = 0.07f;  // the bounds of the misalignment that is measured so
constexpr float kWorstSlipPx = 0.22f;  // what drift correction may leave, or a projector's fading dots amount to
constexpr float kGrazingRad = 10 * kDegree;  // from here on, that error outweighs the matcher's own
constexpr float kDoubtSigmas = 2.5f;  // a step that stands out by this much, as wide as a wheel, ends the free way
constexpr float kSureSigmas = 4.5f;   // noise does not reach this in a frame's few thousand tests
constexpr float kPaintM = 1;          // the longest stretch of blank paint that is taken for ground
constexpr float kBrighter = 1.1f;     // paint is brighter than the ground around it by this much, and a hole is not
constexpr float kDarkestPaint = 0.6f;  // of the ground's brightness, if it has a hue of its own
constexpr float kBlurredShare = 0.7f;  // of a step's height that is left after the matcher's blur
constexpr int kWindowRows = 3, kWindowColumns = 2;  // the ground's height on each side of a step is a mean of these
constexpr float kWheelSteps = 3;  // a wheel that climbs one step rolls over a dent this many steps wide
constexpr float kHiddenSteps = 1.5f;  // a gap in the ground that could hide a thing this tall is not clear
constexpr float kWallShare = 0.3f;    // one that could hide this share of the camera's height may be a wall
constexpr float kGapSlope = 0.03f;    // what the ground may rise unseen; the vehicle's full slope would excuse a car
constexpr float kMaxKerb = 0.35f;     // anything taller is an obstacle and no kerb

// Things in the way. Sizes in samples bound the area, for what is very far or very near.
constexpr float kLeastArea = 0.0012f;  // square metres: 3 by 4 cm
constexpr float kFewestSamples = 6, kMostSamples = 30;
constexpr float kFloatingSamples = 40;  // the matcher's patches of noise are smaller than this
constexpr float kHorizonPx = 12;  // along a level line, a tenth of a pixel of vertical error reads as this disparity
constexpr float kUnmatchedRad = 8 * kDegree;  // unmatched texture this wide and tall is no shadow of an edge

// Level edges, in grey levels and in the strips' pixels.
constexpr float kFaintEdge = 5;   // seven times the noise of a strip's mean; kept to be found again
constexpr float kPlainEdge = 8;
constexpr float kStreakShare = 0.25f;  // of its brightness, by which far ground varies from streak to streak
constexpr float kEdgeSlope = 0.2f;  // stereo measures steeper ones
constexpr float kBlankNoise = 1.6f;  // texture under this many times the sensor's noise is none
constexpr float kNoisiest = 2.5f;    // a picture with nothing blank in it does not show its noise
constexpr float kTextured = 6;       // texture that the matcher would have matched, if it could
constexpr float kThinPx = 12;        // the matcher may miss a level bar up to this thick, textured or not
constexpr float kLongRad = 10 * kDegree;  // a shorter edge has both ends near enough to the path to be measured
constexpr float kTiltRad = 0.12f * kDegree;    // the error of a pitch that was fitted to the ground ...
constexpr float kAttitudeRad = 0.4f * kDegree;  // ... and of a change in an autopilot's
constexpr float kEdgePx = 0.7f;       // the error of an edge's row
constexpr float kPlacedRatio = 1.45f;  // an edge is an obstacle once its range is known to this factor
constexpr float kKeyframeTravel = 0.06f;
constexpr std::array<float, 4> kBaselines = {0.06f, 0.25f, 0.65f, 1.5f};  // each settles what the last left open

// Evidence over time. A weak finding adds 1 in each frame, and a strong one counts at once.
constexpr float kConfirmed = 3;
constexpr float kNotFound = 0.3f;     // in plain view and not found, though not seen through either
constexpr float kOnlyItsEdge = 0.1f;  // a thin bar is not matched, but a level edge still lies at its place
constexpr float kThroughShare = 0.7f;  // of a hazard's samples that must show what lies behind it
constexpr float kVisibleShare = 0.25f;  // of its height that must be in view
constexpr float kOdometryShare = 0.02f;  // of the distance driven, by which a hazard's place blurs
constexpr float kLeftBehind = 2;  // a hazard out of view is dropped this far beyond the body, while it recedes
constexpr int kMaxHazards = 4096;
constexpr float kBridgeS = 0.5f;  // ground that was measured this recently bridges a small gap
constexpr float kDrivenS = 30;    // ground that was driven on this recently may be backed over

}  // namespace kerbsight::terrain
